//! The time that each round or commit took.

use serde::{Deserialize, Serialize};

/// Past this many entries, neighbours are joined, so that memory does not follow the run's length.
const MOST_ENTRIES: usize = 2048;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Round {
    /// The number of its last mark, from 1.
    pub mark: u64,
    /// How many rounds this entry covers.
    pub marks: u64,
    pub seconds: f64,
    /// In creates, writes and flushes, summed over the threads.
    pub write_seconds: f64,
    pub bytes: u64,
}

impl Round {
    fn join(&mut self, next: &Self) {
        self.mark = next.mark;
        self.marks += next.marks;
        self.seconds += next.seconds;
        self.write_seconds += next.write_seconds;
        self.bytes += next.bytes;
    }

    pub fn add_to(self, rounds: &mut Vec<Self>) {
        let width = rounds.first().map_or(1, |first| first.marks);
        match rounds.last_mut() {
            Some(last) if last.marks < width => last.join(&self),
            _ => rounds.push(self),
        }
        if rounds.len() > MOST_ENTRIES {
            *rounds = Self::join_pairs(rounds);
        }
    }

    pub fn join_pairs(rounds: &[Self]) -> Vec<Self> {
        let join_pair = |pair: &[Self]| {
            let mut joined = pair[0];
            pair[1..].iter().for_each(|next| joined.join(next));
            joined
        };
        rounds.chunks(2).map(join_pair).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_rounds_are_joined_evenly_and_nothing_is_lost() {
        let mut rounds = Vec::new();
        (1..=10_000).for_each(|mark| Round { mark, marks: 1, bytes: mark, ..Round::default() }.add_to(&mut rounds));
        assert_eq!(rounds.len(), 1250);
        assert!(rounds.iter().zip(1..).all(|(round, index)| round.marks == 8 && round.mark == index * 8));
        assert_eq!(rounds.iter().map(|round| round.bytes).sum::<u64>(), 10_000 * 10_001 / 2);
    }
}
