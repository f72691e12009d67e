//! The simulated directories: the names in view, and the names on the disk.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Component, Path};
use std::sync::{Arc, Mutex};

use super::content::{Content, Survival};

const ROOT: usize = 0;

#[derive(Clone, Debug)]
enum Entry {
    File(Arc<Mutex<Content>>),
    Dir(usize),
}

/// Names to set or remove, which reach the disk together or not at all.
type Change = Vec<(String, Option<Entry>)>;
type Names = BTreeMap<String, Entry>;

#[derive(Debug, Default)]
struct Dir {
    visible: Names,
    durable: Names,
    unsynced: Vec<Change>,
}

#[derive(Debug)]
pub(super) struct Tree {
    dirs: Vec<Dir>,
}

impl Default for Tree {
    fn default() -> Self {
        Self {
            dirs: vec![Dir::default()],
        }
    }
}

impl Tree {
    pub(super) fn file(&self, path: &Path) -> io::Result<Arc<Mutex<Content>>> {
        let (dir, name) = self.split(path)?;
        match self.dirs[dir].visible.get(name) {
            Some(Entry::File(content)) => Ok(content.clone()),
            Some(Entry::Dir(_)) => Err(ErrorKind::IsADirectory.into()),
            None => Err(ErrorKind::NotFound.into()),
        }
    }

    pub(super) fn file_or_new(&mut self, path: &Path) -> io::Result<Arc<Mutex<Content>>> {
        let (dir, name) = self.split(path)?;
        if !self.dirs[dir].visible.contains_key(name) {
            self.change(dir, vec![(name.into(), Some(Entry::File(Arc::default())))]);
        }
        self.file(path)
    }

    pub(super) fn create_dir(&mut self, path: &Path) -> io::Result<()> {
        let mut dir = ROOT;
        for name in names(path) {
            if !self.dirs[dir].visible.contains_key(name) {
                let new = Entry::Dir(self.dirs.len());
                self.dirs.push(Dir::default());
                self.change(dir, vec![(name.into(), Some(new))]);
                self.sync(dir);
            }
            dir = self.child(dir, name)?;
        }
        Ok(())
    }

    pub(super) fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        Ok(self.dirs[self.dir(path)?].visible.keys().cloned().collect())
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let ((dir, from), (target_dir, to)) = (self.split(from)?, self.split(to)?);
        if dir != target_dir {
            return Err(ErrorKind::CrossesDevices.into());
        }
        let visible = &self.dirs[dir].visible;
        let entry = visible.get(from).ok_or(ErrorKind::NotFound)?.clone();
        if let Some(Entry::Dir(_)) = visible.get(to) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.change(dir, vec![(from.into(), None), (to.into(), Some(entry))]);
        Ok(())
    }

    pub(super) fn remove(&mut self, path: &Path) -> io::Result<()> {
        let (dir, name) = self.split(path)?;
        self.change(dir, vec![(name.into(), None)]);
        Ok(())
    }

    pub(super) fn sync_dir(&mut self, path: &Path) -> io::Result<()> {
        self.sync(self.dir(path)?);
        Ok(())
    }

    /// Returns the files that still have a name.
    pub(super) fn power_cut(
        &mut self,
        survival: Survival,
        random: &mut fastrand::Rng,
    ) -> Vec<Arc<Mutex<Content>>> {
        let (mut files, mut reachable) = (Vec::new(), vec![ROOT]);
        while let Some(dir) = reachable.pop() {
            self.dirs[dir].unsynced.retain(|_| survival.keeps(random));
            self.sync(dir);
            let dir = &mut self.dirs[dir];
            dir.visible.clone_from(&dir.durable);
            for entry in dir.visible.values() {
                match entry {
                    Entry::File(content) => files.push(content.clone()),
                    Entry::Dir(child) => reachable.push(*child),
                }
            }
        }
        files
    }

    fn sync(&mut self, dir: usize) {
        let dir = &mut self.dirs[dir];
        for change in dir.unsynced.drain(..) {
            apply(&mut dir.durable, change);
        }
    }

    fn change(&mut self, dir: usize, change: Change) {
        apply(&mut self.dirs[dir].visible, change.clone());
        self.dirs[dir].unsynced.push(change);
    }

    fn split<'p>(&self, path: &'p Path) -> io::Result<(usize, &'p str)> {
        let name = path.file_name().and_then(|name| name.to_str());
        let (parent, name) = path.parent().zip(name).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.dir(parent)?, name))
    }

    fn dir(&self, path: &Path) -> io::Result<usize> {
        names(path).try_fold(ROOT, |dir, name| self.child(dir, name))
    }

    fn child(&self, dir: usize, name: &str) -> io::Result<usize> {
        match self.dirs[dir].visible.get(name) {
            Some(Entry::Dir(child)) => Ok(*child),
            Some(Entry::File(_)) => Err(ErrorKind::NotADirectory.into()),
            None => Err(ErrorKind::NotFound.into()),
        }
    }
}

fn apply(names: &mut Names, change: Change) {
    for (name, entry) in change {
        match entry {
            Some(entry) => names.insert(name, entry),
            None => names.remove(&name),
        };
    }
}

fn names(path: &Path) -> impl Iterator<Item = &str> {
    path.components().filter_map(|component| match component {
        Component::Normal(name) => name.to_str(),
        _ => None,
    })
}
