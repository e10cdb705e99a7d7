use super::*;

#[test]
fn a_second_run_copies_what_is_left_changed_or_missing() {
    let (folder, store) = (
        tempfile::tempdir().unwrap(),
        Store::open("memory://").unwrap(),
    );
    let [source, destination] = ["from", "to"].map(|name| folder.path().join(name));
    fs::create_dir_all(source.join("inner")).unwrap();
    fs::create_dir_all(destination.join("inner")).unwrap();
    let (source, destination) = resolve(&source, &destination).unwrap();
    let names = ["kept", "inner/kept", "changed", "lost", "left"];
    for name in names {
        fs::write(source.join(name), name).unwrap();
    }
    // A first run that stopped before its last file.
    let job = store
        .job("backup", digest((&source, &destination)))
        .unwrap();
    let staging = Staging::in_folder(&destination).unwrap();
    for name in &names[..4] {
        assert!(copy_once(&job, &staging, &source.join(name), &destination.join(name)).unwrap());
    }
    fs::write(source.join("changed"), "something new").unwrap();
    fs::remove_file(destination.join("lost")).unwrap();

    let run = || back_up(&store, &source, &destination, &ProgressBar::hidden()).unwrap();
    assert_eq!(
        run(),
        Tally {
            copied: 3,
            done_before: 2
        }
    );
    for name in names {
        let read = |folder: &Path| fs::read(folder.join(name)).unwrap();
        assert_eq!(read(&destination), read(&source));
    }
    assert_eq!(fs::read_dir(&destination).unwrap().count(), 5);
    assert_eq!(
        run(),
        Tally {
            copied: 5,
            done_before: 0
        }
    );
}

#[test]
fn a_folder_is_not_copied_into_itself() {
    let folder = tempfile::tempdir().unwrap();
    let error = resolve(folder.path(), &folder.path().join("copy")).unwrap_err();
    assert_eq!(error.to_string(), "one folder is inside the other");
}
