//! Tables that are kept outside the project, in `$LAKEMIRROR_CORPUS/cases`. Each archive holds a
//! table after each of its steps, in numbered folders.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use lakemirror_engine::{Depth, Scope};

use crate::lake::Lake;
use crate::oracle::Files;
use crate::verify::{Mode, verify};

fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    paths.sort();
    paths
}

fn files_in(table: &Path, folder: &Path) -> Files {
    let read = |path: PathBuf| match path.is_dir() {
        true => files_in(table, &path),
        false => {
            let key = path.strip_prefix(table).unwrap().to_str().unwrap();
            [(key.to_owned(), fs::read(&path).unwrap().into())].into()
        }
    };
    children(folder).into_iter().flat_map(read).collect()
}

#[tokio::test]
#[ignore = "needs LAKEMIRROR_CORPUS"]
async fn each_case_is_copied_whole_and_its_data_outlives_a_recursive_delete() {
    let corpus = std::env::var_os("LAKEMIRROR_CORPUS").expect("LAKEMIRROR_CORPUS is not set");
    let mut cases = children(&Path::new(&corpus).join("cases"));
    cases.retain(|it| {
        it.file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .starts_with("paimon_")
    });
    assert!(!cases.is_empty());
    for archive in cases {
        println!("{}", archive.display());
        let unpacked = Path::new(env!("CARGO_TARGET_TMPDIR")).join(archive.file_name().unwrap());
        fs::create_dir_all(&unpacked).unwrap();
        let mut tar = Command::new("tar");
        assert!(
            tar.arg("xf")
                .arg(&archive)
                .current_dir(&unpacked)
                .status()
                .unwrap()
                .success()
        );

        let lake = Lake::unjudged(Scope::Table);
        for step in children(&unpacked) {
            lake.set_source(files_in(&step, &step));
            lake.assert_in_sync(lake.pass(Depth::Full).await);
            lake.assert_whole_copy();
            assert_eq!(verify(&lake, Mode::Deep).await, []);
        }
        let mut data = lake.mirror();
        data.retain(|key, _| key.contains("bucket-"));
        for key in lake.source().keys() {
            lake.remove(key);
            lake.patient_pass(Depth::Full).await;
        }
        let mirror = lake.mirror();
        assert!(
            data.iter()
                .all(|(key, bytes)| mirror.get(key) == Some(bytes))
        );
        fs::remove_dir_all(unpacked).unwrap();
    }
}
