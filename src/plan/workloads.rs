//! The workloads that a profile can name.

use anyhow::Result;

use super::{Workload, histogram};
use crate::profile::Keys;

pub struct WorkloadKind {
    /// The value of a profile's `workload` key. The built-in profile of the
    /// same name, if there is one, supplies the keys that a profile leaves out.
    pub name: &'static str,
    pub read: fn(&mut Keys) -> Result<Box<dyn Workload>>,
}

pub const WORKLOADS: &[WorkloadKind] = &[WorkloadKind { name: "histogram", read: histogram::read }];
