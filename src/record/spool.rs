//! Holds the operations in a nameless file until the log has ended. Only then is it known which files were there
//! before, how large they were, and which version the trace needs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result, anyhow};
use strum::VariantArray;

use crate::plan::model::{Model, Node};
use crate::plan::{Holding, Kind, Ledger, Op, Sink, Tally, path};
use crate::trace::Playback;

/// A file or directory that the log uses, but does not make.
pub struct Found {
    pub path: Vec<u8>,
    pub is_file: bool,
    pub size: u64,
    pub is_guess: bool,
    /// False if it came from outside while the program ran.
    pub was_there: bool,
}

pub struct Spool {
    file: BufWriter<File>,
    pub count: u64,
    /// Those that are more than a `sync`.
    pub with_paths: u64,
    pub version: u64,
    /// By the number of the operation that makes each.
    pub found: BTreeMap<u64, Found>,
    /// The first failure, kept so that those who push need not each pass it on.
    fault: Option<anyhow::Error>,
}

const COMPLAINT: &str = "cannot keep the operations in a temporary file beside the trace";

impl Spool {
    pub fn new(file: File) -> Self {
        Self {
            file: BufWriter::with_capacity(1 << 16, file),
            count: 0,
            with_paths: 0,
            version: 1,
            found: BTreeMap::new(),
            fault: None,
        }
    }

    pub fn push(&mut self, op: Op<'_>) {
        if let Some(fault) = op.makes().and_then(|(made, _)| path::check(made).err()) {
            self.fail(bad_input!("a path below the root {fault}"));
        }
        let kind = Kind::VARIANTS.iter().position(|&kind| kind == op.kind).unwrap_or_default();
        let numbers =
            [kind as u64, op.offset, op.length, op.path.len() as u64, op.to.len() as u64].map(u64::to_le_bytes);
        if let Err(error) =
            [numbers.as_flattened(), op.path, op.to].iter().try_for_each(|part| self.file.write_all(part))
        {
            self.fail(anyhow!(error).context(COMPLAINT));
        }
        self.count += 1;
        self.with_paths += u64::from(!op.path.is_empty());
        self.version = self.version.max(op.kind.trace_version());
    }

    pub fn fail(&mut self, error: anyhow::Error) {
        self.fault.get_or_insert(error);
    }

    pub fn check(&mut self) -> Result<()> {
        self.fault.take().map_or(Ok(()), Err)
    }

    /// Visits the first `count` operations, with their numbers.
    fn scan(&self, count: u64, mut visit: impl FnMut(u64, Op<'_>) -> Result<()>) -> Result<()> {
        let mut input = BufReader::with_capacity(1 << 16, self.file.get_ref());
        input.rewind().context(COMPLAINT)?;
        let (mut numbers, mut paths) = ([[0; 8]; 5], Vec::new());
        for number in 0..count {
            input.read_exact(numbers.as_flattened_mut()).context(COMPLAINT)?;
            let [kind, offset, length, path_length, to_length] = numbers.map(u64::from_le_bytes);
            paths.resize((path_length + to_length) as usize, 0);
            input.read_exact(&mut paths).context(COMPLAINT)?;
            let (path, to) = paths.split_at(path_length as usize);
            let kind = *Kind::VARIANTS.get(kind as usize).ok_or(io::Error::from(io::ErrorKind::InvalidData))?;
            let length = self.found.get(&number).map_or(length, |found| found.size);
            visit(number, Op::new(kind, path).range(offset, length).to(to))?;
        }
        Ok(())
    }

    /// Gives `sink` the trace's operations, each checked against the tree so far. Returns what they come to.
    pub fn play(&mut self, sink: &mut dyn Sink) -> Result<Tally> {
        self.file.flush().context(COMPLAINT)?;
        let (mut model, mut ledger) = (Model::default(), Ledger::new(Playback::budget(), None, sink));
        let mut play = |mut op: Op<'_>| {
            // The file may have turned out larger than it seemed when it was appended to.
            if let (Kind::Append, Some(&Node::File { inode })) = (op.kind, model.get(op.path)) {
                op.offset = model.size(inode);
            }
            let effect = model
                .apply(&op)
                .map_err(|fault| anyhow!("the recording holds an impossible {}: {fault}", op.kind.name()))?;
            if matches!(effect.added, Some(Holding::File(size)) if !ledger.fits(size)) {
                refuse!("the recorded files pass 4 EiB in all");
            }
            ledger.push(op, effect)
        };
        let first = self.play_earlier(&mut play)?;
        self.scan(self.count, |number, op| if first.contains(&number) { Ok(()) } else { play(op) })?;
        Ok(*ledger.tally())
    }

    /// Makes what was there before, unless its name or its directory had another use before the log came to it.
    fn play_earlier(&self, mut play: impl FnMut(Op<'_>) -> Result<()>) -> Result<HashSet<u64>> {
        #[derive(Clone, Copy, PartialEq)]
        enum Name {
            Unused,
            MadeFirst,
            Changed,
        }
        let mut names: HashMap<&[u8], Name> = self.found.values().map(|found| (&*found.path, Name::Unused)).collect();
        let mut first = HashSet::new();
        self.scan(self.found.last_key_value().map_or(0, |(last, _)| last + 1), |number, op| {
            let parent = path::split(op.path).0;
            let is_first = self.found.get(&number).is_some_and(|found| found.was_there)
                && names.get(op.path) == Some(&Name::Unused)
                && (parent.is_empty() || names.get(parent) == Some(&Name::MadeFirst));
            for changed in [op.makes().map(|(made, _)| made), op.removes()].into_iter().flatten() {
                if let Some(name) = names.get_mut(changed) {
                    *name = if is_first { Name::MadeFirst } else { Name::Changed };
                }
            }
            if is_first {
                first.insert(number);
                play(op)?;
            }
            Ok(())
        })?;
        Ok(first)
    }
}
