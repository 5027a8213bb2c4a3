//! Which volumes a request means, and what it wants for each.

use super::*;

#[test]
fn kubelets_wish_is_believed_only_while_it_asks_for_anything() {
    use Relabelling::{NotWanted, Unknown, Wanted};
    use Trait::{Asked, BrokenKubelet, Declined, ReadOnly, Sandbox};
    let cases: [(&[_], _, _); 8] = [
        (&[], Wanted, Wanted),
        (&[ReadOnly], Wanted, NotWanted),
        (&[BrokenKubelet], Wanted, Wanted),
        (&[BrokenKubelet, ReadOnly], Wanted, NotWanted),
        (&[Asked, ReadOnly], Wanted, Wanted),
        (&[Declined], Wanted, NotWanted),
        (&[Declined, ReadOnly], Wanted, NotWanted),
        (&[Sandbox], Wanted, Unknown),
    ];
    for (row, (traits, config, pv)) in cases.into_iter().enumerate() {
        let world = World::new(&[Made("a", traits)], BROKEN);
        let request = Request::new(Target::AllPods, Action::Apply);
        let wish = |volume| world.item(&request, volume).claim().unwrap().relabelling;
        assert_eq!((wish(CONFIG), wish(PV)), (config, pv), "row {row}");
    }
}

#[test]
fn a_volume_is_labelled_ahead_only_if_it_is_known_to_be_persistent() {
    use Lifecycle::{Inline, Persistent};
    use Relabelling::{Unknown, Wanted};
    use Trait::{Ahead, Asked, BrokenKubelet};
    let cases: [(&[_], _, _); 5] = [
        (&[Ahead, Asked], Some(Persistent), Ok(Wanted)),
        (&[Ahead, BrokenKubelet], Some(Persistent), Ok(Unknown)),
        (&[Ahead], Some(Persistent), Ok(Unknown)),
        (&[Ahead, Asked], Some(Inline), Err(Reason::InlineCsi)),
        (&[Ahead, Asked], None, Err(Reason::MayBeInlineCsi)),
    ];
    for (row, (traits, lifecycle, expected)) in cases.into_iter().enumerate() {
        let world = World::new(&[Made("a", traits)], BROKEN).with_lifecycle(lifecycle);
        let request = Request::new(world.hook(), Action::Apply);
        assert_eq!(plan(&world.snapshot, &request).unwrap().len(), 1, "row {row}");
        let found = match world.item(&request, PV).step {
            Step::Label(claim) => Ok(claim.relabelling),
            Step::Leave(reason) => Err(reason),
            step => panic!("{step:?}"),
        };
        assert_eq!(found, expected, "row {row}");
    }
}

#[test]
fn a_running_pods_directory_takes_only_its_own_level() {
    let foreign = || Clashes(ConflictKind::NotItsLevel);
    let cases = [
        ("", OF_A, Action::Apply, BROKEN, Labels),
        ("", OF_B, Action::Apply, BROKEN, foreign()),
        ("volumes", SHARED, Action::Apply, OF_A, foreign()),
        ("", OF_B, Action::Force, OF_A, Labels),
        (CONFIG, OF_B, Action::Apply, BROKEN, foreign()),
        (CONFIG, SHARED, Action::Apply, OF_A, foreign()),
        ("", "var_lib_t:s0:c1", Action::Apply, OF_A, Clashes(ConflictKind::LocksOut)),
    ];
    for (row, (path, label, action, found, decision)) in cases.into_iter().enumerate() {
        let world = World::new(&[A], found);
        assert_eq!(world.decide(world.path(path, label), action, CONFIG), decision, "row {row}");
    }
    let world = World::new(&[A], OF_A);
    for (path, decision) in [(PV, Labels), ("volumes/kubernetes.io~csi", foreign())] {
        assert_eq!(world.decide(world.path(path, SHARED), Action::Apply, PV), decision, "{path}");
    }
}

#[test]
fn a_label_is_enough_if_it_gives_what_the_mount_needs() {
    let cases: [(&[_], _, _); 7] = [
        (&[], SHARED, true),
        (&[], READABLE, false),
        (&[Trait::ReadOnly], "usr_t:s0", true),
        (&[Trait::ReadOnly], OF_B, false),
        (&[Trait::Sandbox], READABLE, true),
        (&[Trait::Sandbox], "usr_t:s0", false),
        (&[Trait::Privileged], BROKEN, true),
    ];
    for (row, (traits, found, is_enough)) in cases.into_iter().enumerate() {
        let world = World::new(&[Made("a", traits)], found);
        let item = world.item(&Request::new(Target::AllPods, Action::Check), PV);
        let need = item.need(&world.snapshot).unwrap();
        assert_eq!(need.judge(Some(file(found))).is_enough, is_enough, "row {row}");
    }
}

#[test]
fn a_host_path_is_listed_for_a_pod_and_labelled_only_where_the_hook_may() {
    let world = World::new(&[Made("a", &[Trait::HostPath(DISK)])], BROKEN);
    let step = |target| world.item(&Request::new(target, Action::Apply), DISK).step;
    let Target::Container(starting) = world.hook() else { unreachable!() };
    let allowing = |directory: &str| {
        Target::Container(Starting {
            allowed_host_paths: vec![directory.into()],
            ..starting.clone()
        })
    };
    assert!(
        matches!(step(Target::AllPods), Step::ReadTop(Reason::HostPath, uses) if uses.len() == 1)
    );
    assert!(matches!(step(allowing("/disks/p")), Step::Leave(Reason::HostPathNotAllowed)));
    assert!(matches!(step(allowing("/disks")), Step::Label(_)));
}

#[test]
fn a_container_of_no_one_pod_is_refused_whole() {
    let world = World::new(&[A], BROKEN);
    let Target::Container(mut starting) = world.hook() else { unreachable!() };
    Arc::make_mut(&mut starting.container).pod = Err(NoPod::SeveralSources);
    let request = Request::new(Target::Container(starting), Action::Apply);
    let items = plan(&world.snapshot, &request).unwrap();
    assert!(matches!(&items[..], [Item { step: Step::Fail(Problem::NoPod(_)), .. }]));
}

#[test]
fn an_allowed_host_path_is_wanted_although_kubelet_does_not_ask() {
    let world = World::new(&[Made("a", &[Trait::HostPath(DISK), Trait::Declined])], SHARED);
    let Target::Container(starting) = world.hook() else { unreachable!() };
    let target = Target::Container(Starting { allowed_host_paths: vec![DISK.into()], ..starting });
    let item = world.item(&Request::new(target, Action::Apply), DISK);
    assert!(!item.need(&world.snapshot).unwrap().prefers_it_as_it_is());
}

#[test]
fn a_conflict_with_a_pods_level_names_both_levels() {
    let world = World::new(&[Made("a", &[Trait::Privileged])], BROKEN);
    let request = Request::new(world.path("", OF_B), Action::Apply);
    let Step::Fail(Problem::Conflict(conflict)) = world.item(&request, CONFIG).step else {
        panic!()
    };
    assert_eq!(
        [conflict.us, conflict.rival].map(|side| side.to_string()),
        ["s0:c2", "ns/a (s0:c1)"]
    );

    let world = World::new(&[A], BROKEN);
    assert_eq!(
        world.decide(world.path(PV, OF_B), Action::Apply, PV),
        Clashes(ConflictKind::NotItsLevel)
    );
}

#[test]
fn old_labels_are_recorded_for_force_and_for_the_hosts_paths() {
    let world = World::new(&[A], BROKEN);
    let staged = world.snapshot.kubelet.path().join("plugins/driver/globalmount");
    for (path, action, is_so) in [
        (DISK, Action::Apply, true),
        (DISK, Action::Check, false),
        (staged.to_str().unwrap(), Action::Apply, false),
        (PV, Action::Apply, false),
        (PV, Action::Force, true),
    ] {
        let item = world.item(&Request::new(world.path(path, OF_A), action), path);
        assert_eq!(is_recorded(&[item], action, &world.snapshot), is_so, "{path} {action:?}");
    }
}

#[test]
fn a_mount_without_labels_is_not_labelled_ahead() {
    let mut world = World::new(&[Made("a", &[Trait::Ahead, Trait::Asked])], BROKEN)
        .with_lifecycle(Some(Lifecycle::Persistent));
    let nfs = MountTable::from_mountinfo("1 0 0:50 / / rw - nfs4 server:/ rw\n").unwrap();
    world.snapshot.mounts = Arc::new(nfs);
    let step = world.item(&Request::new(world.hook(), Action::Apply), PV).step;
    assert!(matches!(step, Step::Leave(Reason::HoldsNoLabels)), "{step:?}");
}

#[test]
fn a_sub_path_that_is_out_of_sight_is_neither_passed_over_nor_judged() {
    const PART: &str = "volume-subpaths/pv/c0/0";
    let world = World::new(&[Made("a", &[Trait::HostPath(PART)])], BROKEN)
        .after(|directory| fs::create_dir_all(directory.join(PART)).unwrap());
    let item = world.item(&Request::new(world.hook(), Action::Apply), PART);
    assert!(item.claim().is_some() && item.need(&world.snapshot).is_none(), "{item:?}");
}

#[test]
fn what_kubelet_never_relabels_is_refused_only_if_it_is_named() {
    const SHARE: &str = "volumes/kubernetes.io~nfs/share";
    let step = |world: &World, path, action| {
        let request = Request::new(world.path(path, OF_A), action);
        plan(&world.snapshot, &request).unwrap().remove(0).step
    };
    let world = World::new(&[Made("a", &[Trait::HostPath(DISK)])], BROKEN)
        .after(|directory| fs::remove_dir(directory.join(CONFIG)).unwrap());
    assert!(matches!(step(&world, "", Action::Apply), Step::Leave(Reason::HasNoVolumes)));

    let world = world.after(|directory| fs::create_dir_all(directory.join(SHARE)).unwrap());
    assert!(matches!(step(&world, "", Action::Apply), Step::Leave(Reason::UnmanagedKind)));
    assert!(matches!(step(&world, SHARE, Action::Apply), Step::Fail(Problem::NeverRelabelled(_))));
    assert!(matches!(step(&world, SHARE, Action::Force), Step::Label(_)));
}

#[test]
fn a_published_link_is_followed_only_if_a_container_mounts_its_target() {
    for (mounted, decision) in [(DISK, Labels), ("/disks/other", Leaves)] {
        let traits = Vec::leak(vec![Trait::HostPath(mounted)]);
        let world = World::new(&[Made("a", traits)], BROKEN).after(|directory| {
            fs::create_dir_all(directory.join(PV).parent().unwrap()).unwrap();
            std::os::unix::fs::symlink(DISK, directory.join(PV)).unwrap();
        });
        assert_eq!(world.decide(world.path("", OF_A), Action::Apply, DISK), decision);
    }
}

#[test]
fn a_super_privileged_container_speaks_only_for_what_no_other_mounts() {
    let spc = Made("a", &[Trait::Second, Trait::SuperPrivileged]);
    let steps = |other| {
        let world = World::new(&[other, spc], BROKEN);
        let request = Request::new(Target::AllPods, Action::Apply);
        let mut items = plan(&world.snapshot, &request).unwrap();
        items.retain(|item| item.subject.path().is_some_and(|path| path.ends_with(CONFIG)));
        items.into_iter().map(|item| item.step).collect::<Vec<_>>()
    };
    assert!(matches!(&steps(A)[..], [Step::Label(_)]));
    let mounts_nothing = Made("a", &[Trait::Ahead]);
    assert!(matches!(&steps(mounts_nothing)[..], [Step::Leave(Reason::SuperPrivileged)]));
}

#[test]
fn the_kubelet_root_is_wrong_only_if_no_pod_mounts_from_it() {
    let astray = Made("a", &[Trait::HostPath("/real/pods/a/volumes/kubernetes.io~secret/s")]);
    let all = |specs: &[Made]| {
        let request = Request::new(Target::AllPods, Action::Check);
        plan(&World::new(specs, BROKEN).snapshot, &request)
    };
    assert!(matches!(all(&[astray]), Err(Problem::OtherKubeletRoot { .. })));
    assert!(all(&[astray, B]).is_ok());
}

#[test]
fn watch_repairs_only_what_it_lists_and_no_shared_volume_for_a_sandbox() {
    let world = World::new(&[Made("a", &[Trait::Sandbox])], BROKEN);

    for (action, volume, decision) in
        [(Action::Apply, CONFIG, Labels), (Action::Apply, PV, Leaves), (Action::Check, PV, Labels)]
    {
        let path = world.snapshot.kubelet.pod_directory("a").join(volume);
        let request =
            Request { target: Target::Watched(vec!["a".into()]), action, only: Some(vec![path]) };
        assert_eq!(plan(&world.snapshot, &request).unwrap().len(), 1);
        assert_eq!(world.decide(request.target, action, volume), decision, "{action:?} {volume}");
    }
}
