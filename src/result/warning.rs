//! Reasons to doubt a figure. docs/warnings.md says what each means.

use serde::{Deserialize, Serialize};
use strum::EnumProperty;

use crate::base::error::Exit;

/// Scripts match on these, so none is ever renamed.
///
/// `taints` says that a rate was not the device's, and `exit` how a command that raises it ends.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
    EnumProperty,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    BenchSkipped,
    CacheUnchecked,
    Compressed,
    CompressedFiles,
    DigestsDiffer,
    DirectIgnored,
    DirectoriesCounted,
    DurationReached,
    FailedAttempt,
    FallocateUnsupported,
    FilesSampled,
    FillMissed,
    FreeSpaceApproximate,
    FreeSpaceNeedsRoot,
    FreeSpaceUnknown,
    #[strum(props(taints = true))]
    ImageHoles,
    Incomplete,
    #[strum(props(exit = "interrupted"))]
    Interrupted,
    JournalNotReplayed,
    LatenciesCoarsened,
    LatencyLogIncomplete,
    #[strum(props(taints = true))]
    LoopCached,
    LostEvents,
    MachinesDiffer,
    MaterializedInline,
    MetadataCached,
    MostFilesReached,
    MountsSkipped,
    #[strum(props(exit = "partial"))]
    NoFiemap,
    Noisy,
    OnSampleFailed,
    OptionsDiffer,
    OutNotUpdated,
    PendingFiles,
    #[strum(props(exit = "partial"))]
    PerFileIncomplete,
    ProfileNotReached,
    ProfileRowCount,
    ProfileRowRepeated,
    ProfileRowSkipped,
    ProfileShadowed,
    ProgramsDiffer,
    #[strum(props(taints = true))]
    ReadsCached,
    ResultHasWarnings,
    ResumedWithLoss,
    RoundsJoined,
    SampleBenchFailed,
    SampleMapFailed,
    SamplesThinned,
    ScaledDown,
    SeveralDevices,
    ShardsMissing,
    ShortRun,
    SizesLeftOut,
    #[strum(props(exit = "partial"))]
    StepFailed,
    StepRepeated,
    SyncFailed,
    TestRepeated,
    TestsUnmatched,
    TraceCutShort,
    TraceEdited,
    TreatmentLeftOut,
    TreeDiffers,
    TrimFailed,
    Unfinished,
    #[strum(props(exit = "partial"))]
    Unreadable,
    UntilNotReached,
    #[strum(props(taints = true))]
    UnwrittenExtents,
    WouldNotFit,
    #[strum(props(taints = true))]
    WritesCached,
    #[strum(props(taints = true))]
    ZeroData,
    /// From a newer version.
    #[serde(untagged)]
    #[strum(transparent)]
    Other(String),
}

impl Code {
    pub fn taints_rate(&self) -> bool {
        self.get_bool("taints") == Some(true)
    }

    pub fn exit(&self) -> Exit {
        self.get_str("exit").and_then(|name| name.parse().ok()).unwrap_or(Exit::Done)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub code: Code,
    pub message: String,
}

impl Warning {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

/// In the order that they were raised, and none twice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Warnings(Vec<Warning>);

impl Warnings {
    pub fn add(&mut self, code: Code, message: impl Into<String>) {
        self.extend([Warning::new(code, message)]);
    }

    /// For a cause that recurs in other words, of which the first will do.
    pub fn add_once(&mut self, code: Code, message: impl Into<String>) {
        if !self.has(&code) {
            self.add(code, message);
        }
    }

    pub fn has(&self, code: &Code) -> bool {
        self.iter().any(|warning| warning.code == *code)
    }

    pub fn without(mut self, code: &Code) -> Self {
        self.0.retain(|warning| warning.code != *code);
        self
    }

    pub fn codes(&self) -> impl Iterator<Item = &Code> {
        self.iter().map(|warning| &warning.code)
    }

    /// How the command that raised these ends.
    pub fn exit(&self) -> Exit {
        self.codes().map(Code::exit).max().unwrap_or(Exit::Done)
    }
}

impl std::ops::Deref for Warnings {
    type Target = [Warning];

    fn deref(&self) -> &[Warning] {
        &self.0
    }
}

impl Extend<Warning> for Warnings {
    fn extend<T: IntoIterator<Item = Warning>>(&mut self, warnings: T) {
        for warning in warnings {
            if !self.0.contains(&warning) {
                self.0.push(warning);
            }
        }
    }
}

impl FromIterator<Warning> for Warnings {
    fn from_iter<T: IntoIterator<Item = Warning>>(all: T) -> Self {
        let mut warnings = Self::default();
        warnings.extend(all);
        warnings
    }
}

impl IntoIterator for Warnings {
    type Item = Warning;
    type IntoIter = std::vec::IntoIter<Warning>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
