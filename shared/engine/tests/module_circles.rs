//! No module of the workspace uses a sibling that, by any route, uses it in turn.
//!
//! A module counts together with the modules inside it, and a re-exported name as the module that
//! defines it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// From the crate's root.
type ModulePath = Vec<String>;

#[derive(Default)]
struct Crate {
    /// Each module with the paths that it names, made absolute.
    uses: BTreeMap<ModulePath, Vec<ModulePath>>,
    /// Each name that a `use` brings into a module, and what it stands for.
    aliases: BTreeMap<ModulePath, ModulePath>,
}

impl Crate {
    fn read(root: &Path, read_file: &dyn Fn(&Path) -> Option<String>) -> Self {
        let mut found = Self::default();
        let tokens = read_file(root).unwrap().parse().unwrap();
        found.add(&[], tokens, root.parent().unwrap(), read_file);
        found
    }

    /// `folder` holds the files of the module's children.
    fn add(
        &mut self,
        module: &[String],
        tokens: TokenStream,
        folder: &Path,
        read_file: &dyn Fn(&Path) -> Option<String>,
    ) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let (mut own, mut children) = (Vec::new(), BTreeSet::new());
        let mut rest = tokens.as_slice();
        while let [first, tail @ ..] = rest {
            let (true, [name, body, after @ ..]) = (is(first, "mod"), tail) else {
                own.push(first.clone());
                rest = tail;
                continue;
            };
            rest = after;
            let name = name.to_string();
            let files = [format!("{name}.rs"), format!("{name}/mod.rs")];
            let body = match body {
                TokenTree::Group(inline) => inline.stream(),
                _ => (files.iter().find_map(|file| read_file(&folder.join(file))))
                    .unwrap_or_else(|| panic!("no file for {name} in {}", folder.display()))
                    .parse()
                    .unwrap(),
            };
            if name != "tests" {
                self.add(
                    &[module, std::slice::from_ref(&name)].concat(),
                    body,
                    &folder.join(&name),
                    read_file,
                );
                children.insert(name);
            }
        }
        self.uses.entry(module.to_vec()).or_default();
        self.scan(module, &children, &own);
    }

    fn scan(&mut self, module: &[String], children: &BTreeSet<String>, tokens: &[TokenTree]) {
        let mut rest = tokens;
        let mut is_use = false;
        while let [first, tail @ ..] = rest {
            rest = tail;
            match first {
                TokenTree::Group(group) => {
                    self.scan(module, children, &Vec::from_iter(group.stream()));
                }
                TokenTree::Ident(name) if after_colons(tail).is_some() => {
                    let name = name.to_string();
                    let is_ours =
                        children.contains(&name) || ["crate", "super", "self"].contains(&&*name);
                    let mut paths = Vec::new();
                    rest = read_paths(step(module, &name), tail, &mut paths);
                    for (path, alias) in paths.into_iter().filter(|_| is_ours) {
                        if is_use {
                            self.aliases
                                .insert([module, &[alias]].concat(), path.clone());
                        }
                        self.uses.entry(module.to_vec()).or_default().push(path);
                    }
                }
                _ => {}
            }
            is_use = is(first, "use");
        }
    }

    /// The module that defines what `path` names.
    fn home(&self, path: &[String]) -> ModulePath {
        let is_module = |end: &usize| self.uses.contains_key(&path[..*end]);
        let end = (0..=path.len()).take_while(is_module).last().unwrap();
        let (module, inner) = path.split_at(end);
        let Some((name, inner)) = inner.split_first() else {
            return module.to_vec();
        };
        let alias = |module: &[String], name: &str| self.aliases.get(&step(module, name));
        let through_glob = || alias(alias(module, "*")?.split_last()?.1, name);
        match alias(module, name).or_else(through_glob) {
            Some(target) => self.home(&[target, inner].concat()),
            None => module.to_vec(),
        }
    }

    /// Each use of a sibling that lies on a circle, with a module that makes it.
    fn circles(&self) -> Vec<String> {
        let mut edges = BTreeMap::new();
        for (user, paths) in &self.uses {
            for used in paths.iter().map(|path| self.home(path)) {
                if let Some(fork) = user.iter().zip(&used).position(|(a, b)| a != b) {
                    let siblings = (user[..=fork].to_vec(), used[..=fork].to_vec());
                    edges.insert(
                        siblings,
                        format!("{} uses {}", user.join("::"), used.join("::")),
                    );
                }
            }
        }
        let leads = |from: &ModulePath, to: &ModulePath| {
            let (mut seen, mut open) = (BTreeSet::new(), vec![from]);
            while let Some(module) = open.pop() {
                let next = edges.keys().filter(|(user, _)| user == module);
                open.extend(next.map(|(_, used)| used).filter(|used| seen.insert(*used)));
            }
            seen.contains(to)
        };
        let on_a_circle = edges.iter().filter(|((user, used), _)| leads(used, user));
        on_a_circle.map(|(_, example)| example.clone()).collect()
    }
}

fn is(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

fn after_colons(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    let is_colon = |token: &_| matches!(token, TokenTree::Punct(it) if it.as_char() == ':');
    let (colons, rest) = tokens.split_at_checked(2)?;
    colons.iter().all(is_colon).then_some(rest)
}

fn step(path: &[String], segment: &str) -> ModulePath {
    match segment {
        "crate" => Vec::new(),
        "super" => path[..path.len().saturating_sub(1)].to_vec(),
        "self" => path.to_vec(),
        name => [path, &[name.to_owned()]].concat(),
    }
}

/// Reads what follows `path`, such as `::a::{b, c as d}`, and returns the tokens after that.
fn read_paths<'t>(
    path: ModulePath,
    tokens: &'t [TokenTree],
    paths: &mut Vec<(ModulePath, String)>,
) -> &'t [TokenTree] {
    match after_colons(tokens) {
        Some([TokenTree::Group(group), rest @ ..]) if group.delimiter() == Delimiter::Brace => {
            let branches = Vec::from_iter(group.stream());
            for branch in branches.split(|token| token.to_string() == ",") {
                if let [first, tail @ ..] = branch {
                    read_paths(step(&path, &first.to_string()), tail, paths);
                }
            }
            rest
        }
        Some([segment, rest @ ..]) => read_paths(step(&path, &segment.to_string()), rest, paths),
        _ => {
            let name = match tokens {
                [word, name, ..] if is(word, "as") => name.to_string(),
                _ => path.last().cloned().unwrap_or_default(),
            };
            paths.push((path, name));
            tokens
        }
    }
}

fn crate_roots(folder: &Path, roots: &mut Vec<PathBuf>) {
    if folder.join("Cargo.toml").exists() {
        let files = ["src/lib.rs", "src/main.rs"].map(|file| folder.join(file));
        roots.extend(files.into_iter().filter(|file| file.exists()));
    }
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type().unwrap().is_dir() && !name.starts_with('.') && name != "target" {
            crate_roots(&entry.path(), roots);
        }
    }
}

#[test]
fn no_crate_has_a_circle_of_modules() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap();
    let (mut roots, mut circles) = (Vec::new(), Vec::new());
    crate_roots(workspace, &mut roots);
    assert!(roots.contains(&workspace.join("cli/src/main.rs")));
    for root in roots {
        let name = root.strip_prefix(workspace).unwrap().display();
        let found = Crate::read(&root, &|file| fs::read_to_string(file).ok()).circles();
        circles.extend(found.iter().map(|edge| format!("{name}: {edge}")));
    }
    assert!(circles.is_empty(), "on a circle:\n{}", circles.join("\n"));
}

#[test]
fn a_circle_is_found_through_re_exports_and_inner_modules() {
    let circles = |third: &str| {
        let text = format!(
            "mod paths {{ pub use crate::a::A as Renamed; }} pub use paths::*;
             mod a {{ use crate::{{b::{{self, B}}}}; }}
             mod b {{ mod inner {{ fn f() {{ super::super::c::g() }} }} }}
             mod c {{ {third} }}"
        );
        Crate::read(Path::new("src/lib.rs"), &|_| Some(text.clone())).circles()
    };
    assert_eq!(
        circles("mod tests { use crate::a; } /* crate::a */"),
        [""; 0]
    );
    assert_eq!(
        circles("use crate::Renamed;"),
        ["a uses b", "b::inner uses c", "c uses a"]
    );
}
