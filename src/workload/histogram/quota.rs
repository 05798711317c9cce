//! The survivor method's arithmetic: how many files of each size, depth and age.

use super::spec::Row;

/// Counts for each row, near its share, whose costs add up to just under `bytes`.
///
/// Plain rounding would miss by a third when a few large files hold most of the
/// bytes. So the largest row rounds down first, and its spare bytes carry on.
pub fn deal_bytes(rows: &[Row<u64>], bytes: u64, cost: impl Fn(u64) -> u64) -> Vec<u64> {
    let mean_cost: f64 = rows.iter().map(|row| row.share * cost(row.bound) as f64).sum();
    let files = bytes as f64 / mean_cost;
    let mut counts = vec![0; rows.len()];
    let (mut allowed, mut spent): (f64, u64) = (0.0, 0);
    for (row, count) in rows.iter().zip(&mut counts).rev().filter(|(row, _)| row.share > 0.0) {
        let (ideal, cost) = (files * row.share, cost(row.bound));
        allowed += ideal * cost as f64;
        *count = match (row.bound, cost) {
            (_, 0) => ideal.round() as u64,
            (0, _) => (ideal.round() as u64).min((bytes - spent) / cost),
            _ => (allowed.round() as u64).min(bytes).saturating_sub(spent) / cost,
        };
        spent += *count * cost;
    }
    counts
}

/// Splits `total` by share, rounding the running sum so that nothing is lost.
pub fn deal_count<T>(rows: &[Row<T>], total: u64) -> Vec<u64> {
    let last = rows.iter().rposition(|row| row.share > 0.0).unwrap_or(0);
    let (mut share, mut dealt): (f64, u64) = (0.0, 0);
    let deal = |(index, row): (usize, &Row<T>)| {
        share += row.share;
        let reached = if index >= last { total } else { ((share * total as f64).round() as u64).min(total) };
        reached - std::mem::replace(&mut dealt, reached)
    };
    rows.iter().enumerate().map(deal).collect()
}

/// For each age row, how many of `creates` are that young or younger.
pub fn age_edges(ages: &[Row<f64>], creates: u64) -> Vec<u64> {
    let oldest = ages.last().map_or(1.0, |row| row.bound);
    ages.iter().map(|row| ((row.bound / oldest * creates as f64) as u64).saturating_add(1).min(creates)).collect()
}

/// The creates whose files will be of one age row at the end.
#[derive(Clone, Copy)]
pub struct Window {
    pub creates: u64,
    pub survivors: u64,
}

/// One window an age row, youngest first. A window too short for its share of
/// the survivors passes the rest to its older neighbour.
pub fn windows(ages: &[Row<f64>], creates: u64, survivors: u64) -> Vec<Window> {
    let (mut younger, mut homeless): (u64, u64) = (0, 0);
    let mut windows: Vec<Window> = Vec::new();
    for (edge, wanted) in age_edges(ages, creates).into_iter().zip(deal_count(ages, survivors)) {
        let creates = edge - std::mem::replace(&mut younger, edge);
        let survivors = (wanted + homeless).min(creates);
        homeless = wanted + homeless - survivors;
        windows.push(Window { creates, survivors });
    }
    for window in windows.iter_mut().rev() {
        let taken = homeless.min(window.creates - window.survivors);
        window.survivors += taken;
        homeless -= taken;
    }
    windows
}

/// The mean size of the first `fitting` rows.
pub fn mean_size(sizes: &[Row<u64>], fitting: usize) -> f64 {
    let rows = &sizes[..fitting];
    let share: f64 = rows.iter().map(|row| row.share).sum();
    if share == 0.0 { 0.0 } else { rows.iter().map(|row| row.share * row.bound as f64).sum::<f64>() / share }
}

/// The mean size of a mortal file over the run. Late on, survivors hold most of
/// the budget and large mortals no longer fit, so it is below the profile's mean.
pub fn mean_mortal_size(sizes: &[Row<u64>], ages: &[Row<f64>], budget: u64) -> f64 {
    const STEPS: u32 = 64;
    let oldest = ages.last().map_or(1.0, |row| row.bound);
    let (mut younger_bound, mut younger_share, mut mean): (f64, f64, f64) = (0.0, 0.0, 0.0);
    for row in ages {
        for step in 0..STEPS {
            // The survivors still to come are the room that mortals have.
            let room = (younger_share + row.share * (f64::from(step) + 0.5) / f64::from(STEPS)) * budget as f64;
            let fitting = sizes.partition_point(|size| size.bound as f64 <= room);
            mean += mean_size(sizes, fitting) * (row.bound - younger_bound) / oldest / f64::from(STEPS);
        }
        (younger_bound, younger_share) = (row.bound, younger_share + row.share);
    }
    mean
}
