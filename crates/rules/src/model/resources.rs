//! Parses Kubernetes resource quantities, such as `100m` and `2Gi`, into integers that the fit check can add and
//! compare.

use std::collections::BTreeMap;

use serde::Deserialize;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";

/// The cap on any amount. It is more than any node has of any resource, and small enough that sums are exact.
const LARGEST: f64 = 1e15;

/// Amounts by resource name. CPU is in millicores, and every other resource is in whole units.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Amounts(BTreeMap<String, i64>);

impl From<BTreeMap<String, String>> for Amounts {
    #[expect(clippy::cast_possible_truncation, reason = "the value is clamped first")]
    fn from(quantities: BTreeMap<String, String>) -> Self {
        let parse = |(name, quantity): (String, String)| {
            let amount = units(&quantity).unwrap_or(LARGEST) * if name == CPU { 1000. } else { 1. };
            (name, amount.round().clamp(0., LARGEST) as i64)
        };
        Self(quantities.into_iter().map(parse).collect())
    }
}

/// Converts a quantity to a plain number. The API server has already validated the syntax.
fn units(quantity: &str) -> Option<f64> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let suffix = &quantity[number.len()..];
    let power = |suffixes: &[&str]| suffixes.iter().zip(0..).find(|(own, _)| **own == suffix).map(|(_, power)| power);
    let binary = power(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|power| 1024_f64.powi(power));
    // The empty suffix is at index 3, so subtracting 3 gives the power of 1000.
    let decimal = power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]).map(|power| 1000_f64.powi(power - 3));
    Some(number.parse::<f64>().ok()? * binary.or(decimal)?)
}

impl Amounts {
    pub fn get(&self, name: &str) -> i64 {
        self.0.get(name).copied().unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        self.0.insert(name.to_owned(), amount);
    }

    pub fn add(&mut self, other: &Self) {
        other.iter().for_each(|(name, amount)| self.set(name, self.get(name).saturating_add(amount)));
    }

    /// Sets each amount to the larger of its own value and the value in `other`.
    pub fn raise_to(&mut self, other: &Self) {
        other.iter().for_each(|(name, amount)| self.set(name, self.get(name).max(amount)));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_are_read_as_kubernetes_reads_them() {
        for (name, quantity, amount) in [
            (CPU, "100m", 100),
            (CPU, "1.5", 1500),
            (CPU, "2k", 2_000_000),
            (MEMORY, "1536Mi", 1536 << 20),
            (MEMORY, "129e6", 129_000_000),
            (MEMORY, "1G", 1_000_000_000),
            (MEMORY, "1Ei", 1_000_000_000_000_000),
            (MEMORY, "1e300", 1_000_000_000_000_000),
        ] {
            assert_eq!(
                serde_json::from_value::<Amounts>(json!({name: quantity})).unwrap().get(name),
                amount,
                "{quantity}"
            );
        }
    }
}
