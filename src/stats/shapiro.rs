//! The Shapiro-Wilk test of normality, by Royston's approximations.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use super::{normal_quantile, normal_tail, sorted};

/// The approximations hold for these sample sizes.
const SIZES: std::ops::RangeInclusive<usize> = 3..=5000;

/// Corrections to the outermost two weights, as polynomials in 1/√n.
const WEIGHT_CORRECTIONS: [[f64; 6]; 2] = [
    [0.0, 0.221157, -0.147981, -2.071190, 4.434685, -2.706056],
    [0.0, 0.042981, -0.293762, -1.752461, 5.682633, -3.582633],
];

fn polynomial(coefficients: &[f64], x: f64) -> f64 {
    coefficients.iter().rev().fold(0.0, |sum, coefficient| sum * x + coefficient)
}

/// `None` for fewer than 3 values, more than 5,000, or values that are all equal.
pub fn shapiro_p(values: &[f64]) -> Option<f64> {
    let sorted = sorted(values);
    let range = sorted.last()? - sorted[0];
    if !SIZES.contains(&values.len()) || range <= 0.0 {
        return None;
    }
    // Scaling keeps the squares in range whatever the unit.
    let scaled: Vec<f64> = sorted.iter().map(|value| (value - sorted[0]) / range).collect();
    let mean = scaled.iter().sum::<f64>() / scaled.len() as f64;
    let squares: f64 = scaled.iter().map(|value| (value - mean).powi(2)).sum();
    let spreads = scaled.iter().rev().zip(&scaled).map(|(high, low)| high - low);
    let weighted: f64 = weights(values.len()).iter().zip(spreads).map(|(weight, spread)| weight * spread).sum();
    Some(p_value((weighted * weighted / squares).min(1.0), values.len()))
}

/// The weights of the upper half of the sample, from the largest value inwards.
fn weights(size: usize) -> Vec<f64> {
    if size == 3 {
        return vec![FRAC_1_SQRT_2];
    }
    let n = size as f64;
    let scores: Vec<f64> = (1..=size / 2).map(|rank| -normal_quantile((rank as f64 - 0.375) / (n + 0.25))).collect();
    let both_halves = |half: &[f64]| 2.0 * half.iter().map(|value| value * value).sum::<f64>();
    let corrected = if size > 5 { 2 } else { 1 };
    let length = both_halves(&scores).sqrt();
    let mut weights: Vec<f64> = (0..corrected)
        .map(|index| scores[index] / length + polynomial(&WEIGHT_CORRECTIONS[index], n.sqrt().recip()))
        .collect();
    let scale = (both_halves(&scores[corrected..]) / (1.0 - both_halves(&weights))).sqrt();
    weights.extend(scores[corrected..].iter().map(|score| score / scale));
    weights
}

fn p_value(w: f64, size: usize) -> f64 {
    let n = size as f64;
    let shortfall = (1.0 - w).ln();
    let (transformed, mean, log_deviation) = match size {
        3 => return (6.0 / PI * (w.sqrt().asin() - PI / 3.0)).clamp(0.0, 1.0),
        4..=11 => (
            -(0.459 * n - 2.273 - shortfall).max(f64::MIN_POSITIVE).ln(),
            polynomial(&[0.5440, -0.39978, 0.025054, -0.0006714], n),
            polynomial(&[1.3822, -0.77857, 0.062767, -0.0020322], n),
        ),
        _ => (
            shortfall,
            polynomial(&[-1.5861, -0.31082, -0.083751, 0.0038915], n.ln()),
            polynomial(&[-0.4803, -0.082676, 0.0030302], n.ln()),
        ),
    };
    normal_tail((transformed - mean) / log_deviation.exp())
}
