//! Parses TOML, JSON and YAML into one kind of tree, with look-ups whose errors name the field. The readers of
//! `registries.conf` and of Ignition configs are built on this tree.
//!
//! Structs that derive `Deserialize` would not be safe here. The programs that use these files match keys in any letter
//! case, so `Blocked = true` must not be ignored as an unknown key.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::error::{FileError, Result, excerpt};

const TOML_LIMIT_MIB: u64 = 1;
/// The limit on the characters that can start a new value in TOML or JSON. Two bytes of TOML can make a table that
/// takes a thousand bytes of memory, so a limit on the file's size alone does not bound memory. The YAML parser has a
/// limit of its own.
const MOST_SEPARATORS: usize = 200_000;

/// A parsed value. The values of numbers are not kept, because no decision depends on them.
pub enum Tree {
    Null,
    Number,
    Flag(bool),
    Text(String),
    List(Vec<Tree>),
    /// The entries of a table. This is a list instead of a map, so that a repeated key can be detected.
    Table(Vec<(String, Tree)>),
}

impl Tree {
    pub fn from_toml(text: &str) -> Result<Self> {
        if text.len() as u64 > TOML_LIMIT_MIB << 20 {
            return Err(FileError::TooLarge(TOML_LIMIT_MIB));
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
        // Discard comments. The parser has a small limit on the comments that it keeps, which a commented-out block
        // would exceed.
        let options = serde_saphyr::options! { emit_comments: false };
        let documents: Vec<Self> = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
            syntax("YAML", error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter))
        })?;
        only(documents)
    }

    pub fn root(&self) -> Field<'_> {
        Field { path: String::new(), tree: self }
    }
}

fn limit_values(text: &str, separators: &'static str) -> Result<()> {
    let mut found = text.bytes().filter(|byte| separators.as_bytes().contains(byte));
    found.nth(MOST_SEPARATORS).map_or(Ok(()), |_| Err(FileError::TooManyValues { most: MOST_SEPARATORS, separators }))
}

/// Returns the single item of `items`, and fails if there are none or several.
pub fn only<T>(items: Vec<T>) -> Result<T> {
    <[T; 1]>::try_from(items).map(|[item]| item).map_err(|items| FileError::NotOne(items.len()))
}

fn syntax(language: &'static str, cause: impl fmt::Display) -> FileError {
    FileError::Syntax { language, cause: excerpt(&cause.to_string()) }
}

/// A value in a document, with its path for error messages. A field that is absent or null reads as an empty string, an
/// empty list, an empty table or false.
pub struct Field<'a> {
    /// The value's position in the document, such as `storage.files[0].contents`. It is empty for the root.
    pub path: String,
    tree: &'a Tree,
}

impl<'a> Field<'a> {
    /// Looks up `key` in this table, ignoring letter case. Fails if the key appears more than once.
    pub fn get(&self, key: &str) -> Result<Self> {
        let entries = match self.tree {
            Tree::Null => &[][..],
            Tree::Table(entries) => entries,
            _ => return Err(self.expected("a table of keys and values")),
        };
        let path = if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) };
        let mut found = entries.iter().filter(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, tree)| tree);
        match (found.next(), found.next()) {
            (tree, None) => Ok(Self { path, tree: tree.unwrap_or(&Tree::Null) }),
            _ => Err(FileError::Duplicate(path)),
        }
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        let item = |(index, tree)| Self { path: format!("{}[{index}]", self.path), tree };
        match self.tree {
            Tree::Null => Ok(Vec::new()),
            Tree::List(trees) => Ok(trees.iter().enumerate().map(item).collect()),
            _ => Err(self.expected("a list")),
        }
    }

    pub fn text(&self) -> Result<&'a str> {
        match self.tree {
            Tree::Null => Ok(""),
            Tree::Text(text) => Ok(text),
            _ => Err(self.expected("a string")),
        }
    }

    pub fn required_text(&self) -> Result<&'a str> {
        Some(self.text()?).filter(|text| !text.is_empty()).ok_or_else(|| self.expected("set"))
    }

    pub fn flag(&self) -> Result<bool> {
        match self.tree {
            Tree::Null => Ok(false),
            Tree::Flag(flag) => Ok(*flag),
            _ => Err(self.expected("true or false")),
        }
    }

    pub fn is_present(&self) -> bool {
        !matches!(self.tree, Tree::Null)
    }

    /// Whether the field is absent, null or an empty table.
    pub fn is_blank(&self) -> bool {
        match self.tree {
            Tree::Table(entries) => entries.is_empty(),
            _ => !self.is_present(),
        }
    }

    /// Returns the error that says what this field must be, such as "a list".
    pub fn expected(&self, expected: &'static str) -> FileError {
        // If the root of the document has the wrong shape, the file is of a different sort altogether.
        if self.path.is_empty() {
            FileError::Unrelated
        } else {
            FileError::Expected { field: self.path.clone(), expected }
        }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

type Visited<E> = std::result::Result<Tree, E>;

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value")
    }

    fn visit_unit<E>(self) -> Visited<E> {
        Ok(Tree::Null)
    }

    fn visit_none<E>(self) -> Visited<E> {
        Ok(Tree::Null)
    }

    fn visit_i64<E>(self, _: i64) -> Visited<E> {
        Ok(Tree::Number)
    }

    fn visit_u64<E>(self, _: u64) -> Visited<E> {
        Ok(Tree::Number)
    }

    fn visit_f64<E>(self, _: f64) -> Visited<E> {
        Ok(Tree::Number)
    }

    fn visit_bool<E>(self, flag: bool) -> Visited<E> {
        Ok(Tree::Flag(flag))
    }

    fn visit_str<E>(self, text: &str) -> Visited<E> {
        Ok(Tree::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Visited<A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<std::result::Result<_, _>>().map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Visited<A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<std::result::Result<_, _>>().map(Tree::Table)
    }
}
