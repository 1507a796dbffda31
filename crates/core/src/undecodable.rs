//! An object in the cluster that this version of decant cannot parse.

use crate::{
    cached::{Identity, Version},
    scalars::Uid,
};

/// A stored object that this version cannot read.
#[derive(Debug)]
pub struct Undecodable {
    pub namespace: String,
    pub name: String,
    pub uid: Uid,
    pub version: Version,
    /// As it is stored, for what can still be made of it.
    pub object: serde_json::Value,
    pub cause: String,
}

impl Undecodable {
    pub fn identity(&self) -> Identity<'_> {
        Identity { namespace: &self.namespace, name: &self.name, uid: self.uid.as_str(), version: self.version }
    }
}
