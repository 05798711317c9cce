//! A small part of a file that gets most of its writes.

use anyhow::Result;

use crate::base::keys::{Keys, parse_share};
use crate::base::units::parse_fraction;
use crate::plan::Dice;

#[derive(Clone, Copy)]
pub struct HotSet {
    share: f64,
    writes: f64,
}

impl HotSet {
    pub fn read(keys: &mut Keys) -> Result<Self> {
        Ok(Self { share: keys.get("hot.share", parse_share)?, writes: keys.get("hot.writes", parse_fraction)? })
    }

    /// One of `0..count`, of which the first are the hot ones.
    pub fn draw(self, count: u64, dice: &mut Dice) -> u64 {
        let hot = ((count as f64 * self.share).ceil() as u64).min(count);
        if dice.chance(self.writes) || hot == count { dice.below(hot) } else { hot + dice.below(count - hot) }
    }
}
