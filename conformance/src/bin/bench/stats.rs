//! Medians, spreads, and telling a change from noise.

use std::fmt;
use std::str::FromStr;

/// The smallest difference that counts. The OS scheduler's jitter is about this large.
const MIN_CHANGE_MS: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Summary {
    pub(crate) median: f64,
    /// The median absolute deviation, scaled to estimate a standard deviation. One outlier does not
    /// move it.
    pub(crate) spread: f64,
}

impl Summary {
    pub(crate) fn of(samples: &[f64]) -> Self {
        let median = median(samples.to_vec());
        Self {
            median,
            spread: 1.4826
                * self::median(samples.iter().map(|sample| (sample - median).abs()).collect()),
        }
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    match samples.len() {
        0 => 0.0,
        count => (samples[(count - 1) / 2] + samples[count / 2]) / 2.0,
    }
}

/// The least change that counts, in percent.
#[derive(Clone, Copy)]
pub(crate) struct Threshold(pub(crate) f64);

impl Threshold {
    /// Whether `after` is slower than `before` by more than each of: this percentage, three times their
    /// joint spread, and [`MIN_CHANGE_MS`].
    pub(crate) fn is_slower(self, before: Summary, after: Summary) -> bool {
        let noise = (3.0 * before.spread.hypot(after.spread)).max(MIN_CHANGE_MS);
        after.median - before.median > noise.max(before.median * self.0 / 100.0)
    }
}

impl FromStr for Threshold {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent =
            text.trim_end_matches('%').parse().ok().filter(|percent| (0.0..=1e6).contains(percent));
        percent.map(Self).ok_or("write a percentage, such as 5")
    }
}

impl fmt::Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_must_clear_the_threshold_and_the_noise() {
        let is_slower = |before: &[f64], after: &[f64]| {
            Threshold(3.0).is_slower(Summary::of(before), Summary::of(after))
        };
        assert_eq!(Summary::of(&[4.0, 1.0, 900.0, 2.0]).median, 3.0);
        assert!(is_slower(&[100.0, 101.0, 900.0], &[110.0, 111.0, 110.0]));
        assert!(!is_slower(&[110.0, 111.0, 110.0], &[100.0, 101.0, 900.0]));
        assert!(!is_slower(&[100.0; 3], &[102.0; 3]));
        assert!(!is_slower(&[90.0, 100.0, 110.0], &[100.0, 110.0, 120.0]));
        assert!(!is_slower(&[0.1; 3], &[0.4; 3]));
    }
}
