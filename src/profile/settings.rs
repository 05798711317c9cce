//! The settings that both a flag and a profile can give.

use crate::base::units::{MAX_SIZE, parse_fraction, parse_nonzero_size};

pub fn parse_fill(text: &str) -> Result<f64, String> {
    match parse_fraction(text)? {
        0.0 => Err("the fill must be above zero".to_owned()),
        fill => Ok(fill),
    }
}

/// A number of bytes, or a multiple of the capacity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Bytes(u64),
    Capacities(f64),
}

impl Amount {
    pub fn of(self, capacity: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Capacities(times) => ((times * capacity as f64) as u64).clamp(1, 8 * MAX_SIZE),
        }
    }
}

/// `None` is `auto`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Churn(pub Option<Amount>);

impl Churn {
    pub fn parse(text: &str) -> Result<Self, String> {
        let spelled = text.trim().to_lowercase();
        let amount = match spelled.strip_suffix(['x', '×']) {
            _ if spelled == "auto" => return Ok(Self(None)),
            Some(times) => {
                times.trim().parse().ok().filter(|&times| times > 0.0 && times <= 1e6).map(Amount::Capacities)
            }
            None => parse_nonzero_size(text).ok().map(Amount::Bytes),
        };
        amount.map(|amount| Self(Some(amount))).ok_or_else(|| {
            format!(
                "'{text}' is not auto, a multiple of the capacity such as 100x (1000000x at most), or a size such as 2T"
            )
        })
    }
}

/// `None` is `never`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SyncEvery(pub Option<Amount>);

impl SyncEvery {
    pub const DEFAULT: Self = Self(Some(Amount::Capacities(0.01)));

    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("never") {
            return Ok(Self(None));
        }
        let amount = match parse_fraction(text) {
            Ok(share) => (share > 0.0).then_some(Amount::Capacities(share)),
            Err(_) => parse_nonzero_size(text).ok().map(Amount::Bytes),
        };
        amount
            .map(|amount| Self(Some(amount)))
            .ok_or_else(|| format!("'{text}' is not a share of the capacity such as 1%, a size such as 64M, or never"))
    }
}
