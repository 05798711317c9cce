//! Taking turns, so that a change in the machine's load falls on everything that is timed alike.

/// The order of all the runs, as positions in `turns_of_each`. Each turn starts one further on.
pub fn schedule(turns_of_each: &[u64]) -> Vec<usize> {
    let count = turns_of_each.len();
    let most = turns_of_each.iter().copied().max().unwrap_or(0);
    let turn = |turn: u64| {
        (0..count).map(move |place| (place + turn as usize) % count).filter(move |&one| turn < turns_of_each[one])
    };
    (0..most).flat_map(turn).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_state_always_goes_first() {
        assert_eq!(schedule(&[3, 3, 2]), [0, 1, 2, 1, 2, 0, 0, 1]);
        assert!(schedule(&[]).is_empty());
    }
}
