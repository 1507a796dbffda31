//! Describes an object in the cluster that this version of decant cannot parse.
//!
//! For some kinds, a store (a local copy of objects) keeps such an object separately instead of failing the whole list.
//! One bad object then does not stop the work on the others, and decant can still report it.

use crate::{
    cached::{Identity, Version},
    scalars::Uid,
};

/// An object that the API server returned and that this version of decant cannot parse.
#[derive(Debug)]
pub struct Undecodable {
    pub namespace: String,
    pub name: String,
    pub uid: Uid,
    pub version: Version,
    /// The object's raw JSON, from which callers can still read individual fields.
    pub object: serde_json::Value,
    /// The parser's error message.
    pub cause: String,
}

impl Undecodable {
    pub fn identity(&self) -> Identity<'_> {
        Identity { namespace: &self.namespace, name: &self.name, uid: self.uid.as_str(), version: self.version }
    }
}
