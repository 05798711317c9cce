//! The workloads that a profile can name.

mod database;
#[cfg(test)]
mod definitions;
pub mod drift;
mod git;
pub mod histogram;
mod hot_set;
mod images;
mod interleave;
mod logs;
mod mail;
#[cfg(test)]
mod properties;
mod pvr;
mod rounds;
mod sizes;
#[cfg(test)]
pub mod testing;
mod turnover;

use anyhow::Result;

use crate::base::keys::Keys;
use crate::plan::Workload;

pub struct WorkloadKind {
    /// The value of a profile's `workload` key. The built-in profile of the
    /// same name, if there is one, supplies the keys that a profile leaves out.
    pub name: &'static str,
    pub read: fn(&mut Keys) -> Result<Box<dyn Workload>>,
}

pub const WORKLOADS: &[WorkloadKind] = &[
    WorkloadKind { name: "histogram", read: histogram::read },
    WorkloadKind { name: "fs-drift", read: drift::read },
    WorkloadKind { name: "fsfb", read: turnover::read },
    WorkloadKind { name: "git", read: git::read },
    WorkloadKind { name: "pvr", read: pvr::read },
    WorkloadKind { name: "refill", read: turnover::read },
    WorkloadKind { name: "mail", read: mail::read },
    WorkloadKind { name: "interleave", read: interleave::read },
    WorkloadKind { name: "database", read: database::read },
    WorkloadKind { name: "vm-host", read: images::read },
    WorkloadKind { name: "holes", read: images::read },
    WorkloadKind { name: "logs", read: logs::read },
];
