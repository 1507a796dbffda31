//! A compact form of an object's labels or annotations.
//!
//! decant keeps many Nodes and pods in memory. Packing all keys and values into one string takes a fraction of the
//! memory of a map, at the cost of a linear search.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::LabelSelector;

/// The labels or the annotations of one object, sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Labels {
    /// Each key and then its value, with nothing between them.
    text: Box<str>,
    /// The length in bytes of each key and of its value, in the order of `text`.
    lengths: Box<[(u32, u32)]>,
}

impl From<BTreeMap<String, String>> for Labels {
    fn from(map: BTreeMap<String, String>) -> Self {
        Self::pack(map.iter().map(|(key, value)| (key.as_str(), value.as_str())))
    }
}

impl Labels {
    fn pack<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        // The lengths always fit in a `u32`, because no object comes near 4 GiB.
        let measured = |(key, value): (&'a str, &'a str)| {
            Some(([key, value], (u32::try_from(key.len()).ok()?, u32::try_from(value.len()).ok()?)))
        };
        let (texts, lengths): (Vec<_>, Vec<_>) = pairs.filter_map(measured).unzip();
        Self { text: texts.as_flattened().concat().into(), lengths: lengths.as_slice().into() }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(own, _)| *own == key).map(|(_, value)| value)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Whether every label of `other` is also here, with the same value.
    pub fn includes(&self, other: &Self) -> bool {
        other.iter().all(|(key, value)| self.get(key) == Some(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.lengths.iter().scan(&*self.text, |rest, (key, value)| {
            let (key, after_key) = rest.split_at_checked(*key as usize)?;
            let (value, after_value) = after_key.split_at_checked(*value as usize)?;
            *rest = after_value;
            Some((key, value))
        })
    }

    pub fn selected_by(&self, selector: &LabelSelector) -> bool {
        selector.matches(|key| self.get(key))
    }

    /// Drops every entry whose key is not `wanted`.
    pub fn keep(&mut self, wanted: impl Fn(&str) -> bool) {
        *self = Self::pack(self.iter().filter(|(key, _)| wanted(key)));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::fixtures::seeded())]

        #[test]
        fn any_text_comes_back_as_it_went_in(map in prop::collection::btree_map("[aé\\x00]{0,3}", "\\PC{0,5}", 0..6)) {
            let mut labels = Labels::from(map.clone());
            prop_assert!(labels.iter().eq(map.iter().map(|(key, value)| (key.as_str(), value.as_str()))));
            labels.keep(|key| key.len() > 1);
            prop_assert!(map.iter().all(|(key, value)| labels.get(key) == (key.len() > 1).then_some(value.as_str())));
        }
    }
}
