//! The source has the shape that docs/architecture.md describes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    sync::LazyLock,
};

use syn::{Item, UseTree, visit::Visit};

/// A folder may import those in later rows.
const LAYERS: [&[&str]; 9] = [
    &["cli"],
    &["controller"],
    &["drain", "requesters", "host_config"],
    &["cluster"],
    &["rules"],
    &["model"],
    &["runtime"],
    &["api", "telemetry"],
    &["clock", "text"],
];

/// From the crate's root, as in `drain::cordon::marks`.
type ModulePath = Vec<String>;

/// One file, less its tests.
#[derive(Default)]
struct Module {
    path: ModulePath,
    text: String,
    types: Vec<String>,
    /// Each name that a `use` brings in, and what it stands for.
    uses: BTreeMap<String, Vec<String>>,
    /// Every path that it mentions, as written.
    mentions: Vec<Vec<String>>,
}

impl<'a> Visit<'a> for Module {
    fn visit_item(&mut self, item: &'a Item) {
        match item {
            Item::Mod(module) if module.ident == "tests" => return,
            Item::Use(item) => self.note_use(&item.tree, Vec::new()),
            Item::Struct(item) if !matches!(item.vis, syn::Visibility::Inherited) => {
                self.types.push(item.ident.to_string());
            }
            Item::Enum(item) if !matches!(item.vis, syn::Visibility::Inherited) => {
                self.types.push(item.ident.to_string());
            }
            _ => {}
        }
        syn::visit::visit_item(self, item);
    }

    fn visit_path(&mut self, path: &'a syn::Path) {
        if path.segments.len() > 1 {
            self.mentions.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

impl Module {
    fn note_use(&mut self, tree: &UseTree, mut path: Vec<String>) {
        match tree {
            UseTree::Path(inner) => self.note_use(&inner.tree, [path, vec![inner.ident.to_string()]].concat()),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.note_use(tree, path.clone())),
            UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
                path.extend((ident != "self").then(|| ident.to_string()));
                self.uses.insert(path.last().unwrap().clone(), path);
            }
            UseTree::Glob(_) => self.mentions.push(path),
        }
    }

    fn folder(&self) -> &str {
        &self.path[0]
    }

    /// The file that defines what `path` names here, through any re-exports. `None` for another crate's.
    fn resolve(&'static self, path: &[String]) -> Option<&'static Self> {
        let child = |parent: &[String], name: &String| MODULES.get(&[parent, std::slice::from_ref(name)].concat());
        let (first, rest) = path.split_first()?;
        let (mut module, rest) = match first.as_str() {
            "crate" => (child(&[], &rest[0])?, &rest[1..]),
            "self" => (self, rest),
            "super" => (MODULES.get(&self.path[..self.path.len() - 1])?, rest),
            _ if child(&self.path, first).is_some() => (self, path),
            _ => return self.resolve(&[self.uses.get(first).filter(|used| used[0] != *first)?, rest].concat()),
        };
        for name in rest {
            match (child(&module.path, name), module.uses.get(name)) {
                (Some(inner), _) => module = inner,
                (None, Some(source)) => return module.resolve(source),
                (None, None) => break,
            }
        }
        Some(module)
    }

    /// The other files that it takes items from. Naming a module takes nothing from it.
    fn imports(&'static self) -> BTreeSet<&'static ModulePath> {
        let paths = self.uses.values().chain(&self.mentions);
        let sources = paths.filter_map(|path| self.resolve(path).filter(|found| found.path.last() != path.last()));
        sources.map(|source| &source.path).filter(|source| **source != self.path).collect()
    }
}

fn read(file: &Path, mut path: ModulePath, modules: &mut BTreeMap<ModulePath, Module>) {
    let name = file.file_stem().unwrap().to_str().unwrap();
    path.extend((!["src", "mod"].contains(&name)).then(|| name.to_owned()));
    if file.is_dir() {
        fs::read_dir(file).unwrap().for_each(|entry| read(&entry.unwrap().path(), path.clone(), modules));
    } else if !["lib", "main", "fixtures", "tests"].contains(&name) {
        let whole = fs::read_to_string(file).unwrap();
        let text = whole.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
        let mut module = Module { path: path.clone(), text, ..Module::default() };
        module.visit_file(&syn::parse_file(&whole).unwrap());
        modules.insert(path, module);
    }
}

static MODULES: LazyLock<BTreeMap<ModulePath, Module>> = LazyLock::new(|| {
    let mut modules = BTreeMap::new();
    read(&decant_lab::repository().join("src"), Vec::new(), &mut modules);
    modules
});

#[test]
fn imports_point_down_the_layers() {
    let layer = |folder: &str| LAYERS.iter().position(|layer| layer.contains(&folder)).expect(folder);
    let engine = MODULES[&vec!["drain".to_owned(), "reconcile".to_owned()]].imports();
    assert!(engine.iter().any(|source| source.join("::") == "runtime::queue"), "{engine:?}");
    for module in MODULES.values() {
        for source in module.imports() {
            let is_allowed = source[0] == module.folder() || layer(&source[0]) > layer(module.folder());
            assert!(is_allowed, "{:?} imports {source:?}", module.path);
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut left: BTreeMap<_, _> = MODULES.values().map(|module| (&module.path, module.imports())).collect();
    // A file that imports none of those left, or that none of them imports, is in no circle.
    while let Some(outside) = left.keys().copied().find(|path| {
        left[path].iter().all(|source| !left.contains_key(source))
            || left.values().all(|sources| !sources.contains(path))
    }) {
        left.remove(outside);
    }
    assert!(left.is_empty(), "{:#?}", left.keys().map(|path| path.join("::")).collect::<Vec<_>>());
}

#[track_caller]
fn assert_unmentioned(is_concerned: impl Fn(&Module) -> bool, words: &[&str]) {
    let concerned: Vec<_> = MODULES.values().filter(|module| is_concerned(module)).collect();
    assert!(concerned.len() > 10);
    for module in concerned {
        let found = words.iter().find(|word| module.text.to_lowercase().replace("apimachinery", "").contains(**word));
        assert!(found.is_none(), "{:?} mentions {found:?}", module.path);
    }
}

#[test]
fn the_runtime_knows_nothing_of_draining_and_the_engine_knows_no_requester() {
    assert_unmentioned(
        |module| module.folder() == "runtime",
        &["nodedrain", "drainpolicy", "evict", "cordon", "machine", "names::"],
    );
    assert_unmentioned(
        |module| module.folder() == "drain",
        &["deckhouse", "openshift", "names::requester", "machine::"],
    );
}

#[test]
fn decisions_have_no_io_and_no_clock() {
    let is_pure = |module: &Module| {
        let says_so =
            module.text.lines().take_while(|line| line.starts_with("//!")).any(|line| line.contains("No I/O"));
        module.folder() == "rules" || says_so
    };
    assert_unmentioned(is_pure, &["async ", "now()", "&cluster,", "&client", "store<"]);
}

#[test]
fn each_type_name_has_one_meaning() {
    // Each `decide` has its own of these.
    const SHARED: [&str; 5] = ["Snapshot", "Facts", "Need", "Step", "Decision"];
    let mut seen = BTreeMap::new();
    for module in MODULES.values() {
        for name in module.types.iter().filter(|name| !SHARED.contains(&name.as_str())) {
            assert_eq!(seen.insert(name, &module.path), None, "{name} is also in {:?}", module.path);
        }
    }
}
