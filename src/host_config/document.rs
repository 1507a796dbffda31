//! TOML, JSON and YAML as one tree, with look-ups that name the field when they fail.
//!
//! Derived structs would not do: the programs that use these files match keys in any letter case, so `Blocked = true`
//! must not pass for an unknown key.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{
    error::{Error, Result},
    excerpt,
};

const TOML_LIMIT_MIB: u64 = 1;
/// Two bytes of TOML can make a table that takes a thousand, so a limit on size alone does not bound memory.
/// The YAML parser has a limit of its own.
pub const MOST_SEPARATORS: usize = 200_000;

pub enum Node {
    Null,
    Number,
    Flag(bool),
    Text(String),
    List(Vec<Node>),
    /// Not a map, so that a repeated key is still there to be noticed.
    Table(Vec<(String, Node)>),
}

impl Node {
    pub fn from_toml(text: &str) -> Result<Self> {
        if text.len() as u64 > TOML_LIMIT_MIB << 20 {
            return Err(Error::TooLarge(TOML_LIMIT_MIB));
        }
        limit_values(text, ".,[{")?;
        toml::from_str(text).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(start).filter(|&byte| byte == b'\n').count();
            syntax("TOML", format_args!("line {line}: {}", error.message()))
        })
    }

    pub fn from_json(text: &str) -> Result<Self> {
        limit_values(text, ",[{")?;
        serde_json::from_str(text).map_err(|error| syntax("JSON", error))
    }

    pub fn from_yaml(text: &str) -> Result<Self> {
        // Comments that are kept count against a small budget, which a commented-out block would exceed.
        let options = serde_saphyr::options! { emit_comments: false };
        let documents: Vec<Self> = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
            syntax("YAML", error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter))
        })?;
        only(documents)
    }

    pub fn root(&self) -> Field<'_> {
        Field { path: String::new(), node: self }
    }
}

fn limit_values(text: &str, separators: &'static str) -> Result<()> {
    let mut found = text.bytes().filter(|byte| separators.as_bytes().contains(byte));
    found.nth(MOST_SEPARATORS).map_or(Ok(()), |_| Err(Error::TooManyValues(separators)))
}

pub fn only<T>(items: Vec<T>) -> Result<T> {
    <[T; 1]>::try_from(items).map(|[item]| item).map_err(|items| Error::NotOne(items.len()))
}

fn syntax(language: &'static str, cause: impl fmt::Display) -> Error {
    Error::Syntax { language, cause: excerpt(&cause.to_string()) }
}

/// A place in a document. One that is absent or null reads as empty.
pub struct Field<'a> {
    pub path: String,
    node: &'a Node,
}

impl<'a> Field<'a> {
    pub fn get(&self, key: &str) -> Result<Self> {
        let entries = match self.node {
            Node::Null => &[][..],
            Node::Table(entries) => entries,
            _ => return Err(self.expected("a table of keys and values")),
        };
        let path = if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) };
        let mut found = entries.iter().filter(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, node)| node);
        match (found.next(), found.next()) {
            (node, None) => Ok(Self { path, node: node.unwrap_or(&Node::Null) }),
            _ => Err(Error::Duplicate(path)),
        }
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        let item = |(index, node)| Self { path: format!("{}[{index}]", self.path), node };
        match self.node {
            Node::Null => Ok(Vec::new()),
            Node::List(nodes) => Ok(nodes.iter().enumerate().map(item).collect()),
            _ => Err(self.expected("a list")),
        }
    }

    pub fn text(&self) -> Result<&'a str> {
        match self.node {
            Node::Null => Ok(""),
            Node::Text(text) => Ok(text),
            _ => Err(self.expected("a string")),
        }
    }

    pub fn required_text(&self) -> Result<&'a str> {
        Some(self.text()?).filter(|text| !text.is_empty()).ok_or_else(|| self.expected("set"))
    }

    pub fn flag(&self) -> Result<bool> {
        match self.node {
            Node::Null => Ok(false),
            Node::Flag(flag) => Ok(*flag),
            _ => Err(self.expected("true or false")),
        }
    }

    pub fn is_present(&self) -> bool {
        !matches!(self.node, Node::Null)
    }

    pub fn is_blank(&self) -> bool {
        match self.node {
            Node::Table(entries) => entries.is_empty(),
            _ => !self.is_present(),
        }
    }

    pub fn expected(&self, expected: &'static str) -> Error {
        // At the top, the wrong shape means another sort of file altogether.
        if self.path.is_empty() { Error::Unrelated } else { Error::Expected { field: self.path.clone(), expected } }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

type Visited<E> = std::result::Result<Node, E>;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value")
    }

    fn visit_unit<E>(self) -> Visited<E> {
        Ok(Node::Null)
    }

    fn visit_none<E>(self) -> Visited<E> {
        Ok(Node::Null)
    }

    fn visit_i64<E>(self, _: i64) -> Visited<E> {
        Ok(Node::Number)
    }

    fn visit_u64<E>(self, _: u64) -> Visited<E> {
        Ok(Node::Number)
    }

    fn visit_f64<E>(self, _: f64) -> Visited<E> {
        Ok(Node::Number)
    }

    fn visit_bool<E>(self, flag: bool) -> Visited<E> {
        Ok(Node::Flag(flag))
    }

    fn visit_str<E>(self, text: &str) -> Visited<E> {
        Ok(Node::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Visited<A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<std::result::Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Visited<A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<std::result::Result<_, _>>().map(Node::Table)
    }
}
