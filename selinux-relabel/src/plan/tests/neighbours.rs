//! Who stands in the way of a label.

use super::*;

#[test]
fn a_hook_yields_to_whoever_would_lose_access() {
    use Trait::{HostPath, Is, Privileged, ReadOnly, Sandbox, Second, Standalone};
    let locks_out = || Clashes(ConflictKind::LocksOut);
    let cases = [
        (B, BROKEN, PV, Labels),
        (B, OF_B, PV, locks_out()),
        (B, SHARED, PV, Leaves),
        (B, READABLE, PV, locks_out()),
        (B, "container_file_t:s0:c7", PV, Labels),
        (Made("twin", &[]), SHARED, PV, Leaves),
        (B, "container_file_t:s0-s0:c2", PV, locks_out()),
        (B, "container_file_t:s0-s0:c1", PV, Labels),
        (Made("b", &[Privileged]), OF_B, PV, Labels),
        (Made("b", &[Privileged, Sandbox]), OF_B, PV, locks_out()),
        (Made("b", &[Is(Life::Finished)]), OF_B, PV, Labels),
        (Made("b", &[Is(Life::Unknown)]), OF_B, PV, locks_out()),
        (Made("b", &[HostPath(DISK), ReadOnly]), OF_B, PV, locks_out()),
        (Made("b", &[HostPath("/disks")]), OF_B, PV, locks_out()),
        (Made("b", &[HostPath("/disks"), ReadOnly]), "usr_t:s0", PV, Labels),
        (Made("b", &[HostPath(DISK), ReadOnly]), "usr_t:s0", PV, locks_out()),
        (Made("b", &[HostPath("/disks/other")]), OF_B, PV, Labels),
        (Made("b", &[Standalone]), OF_B, PV, locks_out()),
        // A pod's own volume is held by its own containers and by standalone containers, but by no
        // other pod.
        (Made("b", &[HostPath(CONFIG)]), SHARED, CONFIG, Labels),
        (Made("b", &[Standalone]), OF_B, CONFIG, locks_out()),
        (Made("a", &[Second]), "container_file_t:s0:c9", CONFIG, locks_out()),
        (Made("a", &[Second, Is(Life::Finished)]), "container_file_t:s0:c9", CONFIG, Labels),
    ];
    for (row, (neighbour, found, volume, decision)) in cases.into_iter().enumerate() {
        let world = World::new(&[A, neighbour], found);
        assert_eq!(world.decide(world.hook(), Action::Apply, volume), decision, "row {row}");
    }
}

#[test]
fn the_request_decides_who_gets_what_nobody_can_use() {
    let tie = || Clashes(ConflictKind::BothNeedIt);
    let pod: fn(&World) -> Target = |_| Target::Pods(vec!["ns/a".into()]);
    let all: fn(&World) -> Target = |_| Target::AllPods;
    let second = Made("a", &[Trait::Second]);
    let cases = [
        (&[A, B][..], World::hook as fn(&World) -> Target, Action::Apply, Labels),
        (&[A, B], pod, Action::Apply, Labels),
        (&[A, B], all, Action::Apply, tie()),
        (&[A, B], |world| world.path(PV, OF_A), Action::Apply, Labels),
        (&[A, second], pod, Action::Apply, tie()),
        (&[A, Made("b", &[Trait::HostPath(DISK)])], all, Action::Apply, Labels),
        (&[Made("b", &[Trait::Standalone]), A], World::hook, Action::Apply, tie()),
        (&[Made("a", &[Trait::Privileged]), B], all, Action::Apply, Leaves),
        (&[Made("a", &[Trait::Is(Life::Finished)]), B], all, Action::Apply, Leaves),
        // The newest container wins.
        (&[A, B], all, Action::Force, Leaves),
        (&[B, A], all, Action::Force, Labels),
        (&[A, B], pod, Action::Force, Labels),
    ];
    for (row, (specs, target, action, decision)) in cases.into_iter().enumerate() {
        let world = World::new(specs, BROKEN);
        assert_eq!(world.decide(target(&world), action, PV), decision, "row {row}");
    }

    let world = World { begun: Some(file(OF_B)), ..World::new(&[A, B], BROKEN) };
    assert_eq!(world.decide(world.hook(), Action::Apply, PV), tie());
}

#[test]
fn a_volume_at_s0_is_taken_only_by_name_and_only_from_nobody() {
    let pod: fn(&World) -> Target = |_| Target::Pods(vec!["ns/a".into()]);
    let all: fn(&World) -> Target = |_| Target::AllPods;
    let watched: fn(&World) -> Target = |_| Target::Watched(vec!["a".into()]);
    let cases = [
        (&[A][..], World::hook as fn(&World) -> Target, Action::Apply, PV, Leaves),
        (&[Made("a", &[Trait::Asked])], World::hook, Action::Apply, PV, Leaves),
        (&[A], all, Action::Apply, PV, Leaves),
        (&[A], all, Action::Force, PV, Leaves),
        (&[A], watched, Action::Apply, PV, Leaves),
        (&[A], all, Action::Apply, CONFIG, Labels),
        (&[A], pod, Action::Apply, PV, Labels),
        (&[A], |world| world.path(PV, OF_A), Action::Apply, PV, Labels),
        (&[A, B], pod, Action::Apply, PV, Leaves),
        (&[A, B], pod, Action::Force, PV, Labels),
        (&[A, B], |world| world.path(PV, OF_A), Action::Apply, PV, Clashes(ConflictKind::LocksOut)),
    ];
    for (row, (specs, target, action, volume, decision)) in cases.into_iter().enumerate() {
        let world = World::new(specs, SHARED);
        assert_eq!(world.decide(target(&world), action, volume), decision, "row {row}");
    }
}

#[test]
fn neighbours_count_against_labelling_ahead() {
    let locks_out = || Clashes(ConflictKind::LocksOut);
    let cases = [
        (B, OF_B, locks_out()),
        (B, SHARED, Leaves),
        (B, BROKEN, Labels),
        (Made("twin", &[]), SHARED, Labels),
        (Made("b", &[Trait::Is(Life::Finished)]), OF_B, Labels),
        (Made("a", &[Trait::Second]), "container_file_t:s0:c9", locks_out()),
    ];
    for (row, (neighbour, found, decision)) in cases.into_iter().enumerate() {
        let world = World::new(&[Made("a", &[Trait::Ahead, Trait::Asked]), neighbour], found)
            .with_lifecycle(Some(Lifecycle::Persistent));
        assert_eq!(world.decide(world.hook(), Action::Apply, PV), decision, "row {row}");
    }
}

#[test]
fn a_read_only_volume_is_labelled_only_for_its_sole_user() {
    let shared = || Clashes(ConflictKind::SharedAsItIs);
    let cases = [
        (None, Labels),
        (Some(Made("twin", &[])), Labels),
        (Some(B), shared()),
        (Some(Made("b", &[Trait::Privileged, Trait::HostPath(DISK)])), shared()),
        (Some(Made("b", &[Trait::Privileged, Trait::HostPath("/")])), Labels),
    ];
    for (row, (other, decision)) in cases.into_iter().enumerate() {
        let specs: Vec<_> = [Made("a", &[Trait::ReadOnly])].into_iter().chain(other).collect();
        let world = World::new(&specs, BROKEN);
        assert_eq!(world.decide(world.hook(), Action::Apply, PV), decision, "row {row}");
    }
}

#[test]
fn a_holder_loses_nothing_that_it_does_not_need() {
    for (traits, decision) in
        [(&[Trait::ReadOnly][..], Labels), (&[], Clashes(ConflictKind::LocksOut))]
    {
        let world = World::new(&[Made("a", traits)], SHARED);
        assert_eq!(world.decide(world.path(DISK, READABLE), Action::Apply, DISK), decision);
    }
}

#[test]
fn a_hook_looks_for_neighbours_unless_a_pods_own_volume_is_right() {
    let all: fn(&World) -> Target = |_| Target::AllPods;
    let cases = [
        (World::hook as fn(&World) -> Target, CONFIG, OF_A, false),
        (World::hook, CONFIG, BROKEN, true),
        (World::hook, PV, OF_A, true),
        (all, CONFIG, OF_A, true),
    ];
    for (row, (target, volume, found, looks)) in cases.into_iter().enumerate() {
        let world = World::new(&[A], found);
        let request = Request::new(target(&world), Action::Apply);
        let item = world.item(&request, volume);
        assert_eq!(
            needs_the_neighbours(&item, &request, &world.snapshot, &world),
            looks,
            "row {row}"
        );
    }
}

#[test]
fn a_pod_without_bundles_counts_only_where_bundles_may_be_out_of_sight() {
    let cases = [
        (true, false, OF_B, Clashes(ConflictKind::LocksOut)),
        (false, false, OF_B, Labels),
        (true, true, OF_B, Labels),
        (true, false, BROKEN, Labels),
        (true, false, PARKED, Labels),
    ];
    for (row, (is_blind, has_bundles, found, decision)) in cases.into_iter().enumerate() {
        let mut world = World::new(&[A, Made("b", &[Trait::Is(Life::Finished)])], found);
        world.snapshot.sees_sandboxes = !is_blind;
        if !has_bundles {
            let volumes = Volumes::Listed(Vec::new());
            world.snapshot.put_pod(PodInfo::new(id("b"), None, Vec::new(), volumes));
        }
        assert_eq!(world.decide(world.hook(), Action::Apply, PV), decision, "row {row}");
    }
}

#[test]
fn watch_yields_to_a_pod_whose_container_may_be_on_its_way() {
    use Trait::{Ahead, Is, Sandbox};
    let watched = || Target::Watched(vec!["a".into()]);
    let cases: [(_, &[_], _, _, _); 5] = [
        ("b", &[Sandbox], OF_B, watched(), Clashes(ConflictKind::LocksOut)),
        ("b", &[Sandbox], OF_B, Target::Pods(vec!["a".into()]), Labels),
        ("b", &[Sandbox], "container_file_t:s0:c7", watched(), Labels),
        ("b", &[Sandbox, Is(Life::Vanished)], OF_B, watched(), Labels),
        ("twin", &[Sandbox], OF_A, watched(), Labels),
    ];
    for (row, (pod, sandbox, found, target, decision)) in cases.into_iter().enumerate() {
        // The other pod's only container so far mounts nothing.
        let world = World::new(&[A, Made(pod, sandbox), Made(pod, &[Ahead])], found);
        assert_eq!(world.decide(target, Action::Apply, PV), decision, "row {row}");
    }
}

#[test]
fn a_sandbox_holds_a_volume_against_a_standalone_but_not_its_own_container() {
    let cases = [
        (Made("a", &[Trait::Second]), Labels),
        (Made("b", &[Trait::Standalone]), Clashes(ConflictKind::LocksOut)),
    ];
    for (starting, decision) in cases {
        let mut world = World::new(&[Made("a", &[Trait::Sandbox])], OF_A);
        world.containers.insert(0, container(starting, 1, &world.snapshot.kubelet));
        assert_eq!(world.decide(world.hook(), Action::Apply, CONFIG), decision);
    }
}

#[test]
fn force_takes_a_parked_volume_from_those_who_could_not_use_the_new_label() {
    let world = World::new(&[A, B], PARKED);
    for (label, losers) in [(OF_A, &["b"][..]), (SHARED, &[])] {
        let request = Request::new(world.path(DISK, label), Action::Force);
        let victims = victims(&world.item(&request, DISK), &world.snapshot, &world);
        assert_eq!(
            victims.iter().map(|v| &v.pod.as_ref().unwrap().uid).collect::<Vec<_>>(),
            losers
        );
    }
}

#[test]
fn only_a_persistent_volume_is_shared_at_two_levels() {
    let world = World::new(&[A, Made("a", &[Trait::Second, Trait::Privileged])], SHARED);
    let levels = |volume| {
        let item = world.item(&Request::new(Target::AllPods, Action::Check), volume);
        let users = Sharing::of(&world.snapshot).levels_of(&item);
        users.into_iter().map(|user| user.level.unwrap().to_string()).collect::<Vec<_>>()
    };
    assert_eq!(levels(PV), ["s0:c1", "s0:c9"]);
    assert_eq!(levels(CONFIG), [""; 0]);
}
