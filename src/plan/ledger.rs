//! The pen that planners write with: it counts what the tree holds, keeps it
//! within the budget, and adds the syncs.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::budget::{BLOCK, Budget};
use super::op::{Kind, Op};

/// Where a plan stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub ops: u64,
    pub marks: u64,
    /// Regular files, each inode once.
    pub live_files: u64,
    pub live_bytes: u64,
    pub directories: u64,
    pub symlinks: u64,
    /// The part of the budget that is taken.
    pub used: u64,
    pub churn_bytes: u64,
}

/// Something that takes space in the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    File(u64),
    Directory,
    Symlink,
}

/// What an operation takes out of the tree, and puts in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effect {
    pub removed: Option<Holding>,
    pub added: Option<Holding>,
}

impl Effect {
    pub const NONE: Self = Self { removed: None, added: None };

    pub fn adds(holding: Holding) -> Self {
        Self { removed: None, added: Some(holding) }
    }

    pub fn removes(holding: Holding) -> Self {
        Self { removed: Some(holding), added: None }
    }

    pub fn resizes(old: u64, new: u64) -> Self {
        Self { removed: Some(Holding::File(old)), added: Some(Holding::File(new)) }
    }
}

impl Tally {
    /// `change` adds or subtracts.
    fn count(&mut self, holding: Holding, budget: &Budget, change: fn(u64, u64) -> u64) {
        let (counter, cost) = match holding {
            Holding::File(size) => {
                self.live_bytes = change(self.live_bytes, size.next_multiple_of(BLOCK));
                (&mut self.live_files, budget.cost(size))
            }
            Holding::Directory => (&mut self.directories, budget.directory_overhead),
            Holding::Symlink => (&mut self.symlinks, budget.file_overhead),
        };
        *counter = change(*counter, 1);
        self.used = change(self.used, cost);
    }

    pub fn inodes(&self) -> u64 {
        self.live_files + self.directories + self.symlinks
    }
}

/// Receives a plan. `after` is where the plan stands once `op` is done.
pub trait Sink {
    /// Fails with [`Stop`] to end the plan before `op`.
    fn accept(&mut self, op: &Op<'_>, after: &Tally) -> Result<()>;
}

impl<F: FnMut(&Op<'_>, &Tally) -> Result<()>> Sink for F {
    fn accept(&mut self, op: &Op<'_>, after: &Tally) -> Result<()> {
        self(op, after)
    }
}

/// A sink has had enough. It is no failure.
#[derive(Debug, thiserror::Error)]
#[error("the plan was stopped")]
pub struct Stop;

/// An operation happened only if its method returns `Ok`, so a planner changes
/// its own model after the call.
pub struct Ledger<'a> {
    sink: &'a mut dyn Sink,
    budget: Budget,
    tally: Tally,
    sync_every: Option<u64>,
    next_sync: u64,
    synced: bool,
}

impl<'a> Ledger<'a> {
    pub fn new(budget: Budget, sync_every: Option<u64>, sink: &'a mut dyn Sink) -> Self {
        let sync_every = sync_every.map(|bytes| bytes.max(1));
        Self {
            sink,
            budget,
            tally: Tally::default(),
            sync_every,
            next_sync: sync_every.unwrap_or(u64::MAX),
            synced: true,
        }
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    /// The part of the budget that is still free.
    pub fn room(&self) -> u64 {
        self.budget.bytes - self.tally.used
    }

    pub fn fits(&self, size: u64) -> bool {
        self.budget.cost(size) <= self.room()
    }

    pub fn push(&mut self, op: Op<'_>, effect: Effect) -> Result<()> {
        if self.tally.churn_bytes >= self.next_sync {
            self.sync()?;
        }
        self.send(op, effect)
    }

    fn send(&mut self, op: Op<'_>, effect: Effect) -> Result<()> {
        let mut after = self.tally;
        if let Some(holding) = effect.removed {
            after.count(holding, &self.budget, u64::saturating_sub);
        }
        if let Some(holding) = effect.added {
            after.count(holding, &self.budget, u64::saturating_add);
        }
        ensure!(after.used <= self.budget.bytes, "operation {} ({}) would pass the budget", after.ops, op.kind.name());
        after.ops += 1;
        after.marks += u64::from(op.kind == Kind::Mark);
        if op.kind.writes() {
            after.churn_bytes = after.churn_bytes.saturating_add(op.length);
        }
        self.sink.accept(&op, &after)?;
        self.tally = after;
        self.synced = op.kind == Kind::Sync || (self.synced && op.kind == Kind::Mark);
        Ok(())
    }

    /// Syncs now, unless syncs are off or nothing has changed since the last.
    pub fn sync(&mut self) -> Result<()> {
        let (Some(every), false) = (self.sync_every, self.synced) else { return Ok(()) };
        self.next_sync = (self.tally.churn_bytes / every + 1).saturating_mul(every);
        self.send(Op::new(Kind::Sync, b""), Effect::NONE)
    }

    pub fn mkdir(&mut self, path: &[u8]) -> Result<()> {
        self.push(Op::new(Kind::Mkdir, path), Effect::adds(Holding::Directory))
    }

    pub fn rmdir(&mut self, path: &[u8]) -> Result<()> {
        self.push(Op::new(Kind::Rmdir, path), Effect::removes(Holding::Directory))
    }

    pub fn create(&mut self, path: &[u8], size: u64) -> Result<()> {
        self.push(Op::new(Kind::Create, path).range(0, size), Effect::adds(Holding::File(size)))
    }

    /// Deletes a file's only name.
    pub fn delete(&mut self, path: &[u8], size: u64) -> Result<()> {
        self.push(Op::new(Kind::Delete, path), Effect::removes(Holding::File(size)))
    }

    pub fn append(&mut self, path: &[u8], size: u64, length: u64) -> Result<()> {
        self.push(Op::new(Kind::Append, path).range(size, length), Effect::resizes(size, size + length))
    }

    /// An operation that needs only a path and changes no size, such as `fsync`.
    pub fn touch(&mut self, kind: Kind, path: &[u8]) -> Result<()> {
        self.push(Op::new(kind, path), Effect::NONE)
    }

    pub fn mark(&mut self) -> Result<()> {
        self.touch(Kind::Mark, b"")
    }
}
