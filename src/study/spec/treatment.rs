//! What a study can do to a filesystem between measurements.

use serde::{Deserialize, Serialize};

use crate::base::units::{format_bytes, format_percent};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum Treatment {
    Defragment,
    Copy,
    Send,
    Trim,
    Free { share: f64, seed: u64 },
    Command { run: String },
    TimeFileCopy { size: u64, compress_ratio: f64, repeat: u64 },
    TimeTreeCopy { repeat: u64 },
}

impl Treatment {
    pub fn describe(&self) -> String {
        match self {
            Self::Defragment => "defragment".to_owned(),
            Self::Copy => "copy to a fresh filesystem".to_owned(),
            Self::Send => "send to a fresh pool".to_owned(),
            Self::Trim => "trim".to_owned(),
            Self::Free { share, .. } => format!("free {} of the files", format_percent(*share)),
            Self::Command { run } => format!("command: {run}"),
            Self::TimeFileCopy { size, .. } => format!("time a copy of a {} file", format_bytes(*size)),
            Self::TimeTreeCopy { .. } => "time a copy of the tree".to_owned(),
        }
    }
}
