use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use features::Features;
use model::{Meta, Node, Pod, Requests, Resources, Text};

use super::*;
use crate::{Profile, ScoringStrategy};

const GIB: i64 = 1 << 30;

fn requests(cpu: i64, memory: i64) -> Requests {
    let real = Resources { cpu, memory, other: vec![] };
    let (assumed_cpu, assumed_memory) =
        (if cpu == 0 { 100 } else { cpu }, if memory == 0 { 200 << 20 } else { memory });
    let scored = Resources { cpu: assumed_cpu, memory: assumed_memory, other: vec![] };
    Requests { real, assumed_cpu, assumed_memory, scored, extended: vec![] }
}

fn name(id: NodeId) -> Text {
    id.to_string().into()
}

fn add_node(cluster: &mut Cluster, cpu: i64, memory: i64, pods: i64) {
    let allocatable = Resources { cpu, memory, other: vec![("pods".into(), pods)] }.into();
    cluster.set_node(&name(cluster.width()), Some(Arc::new(Node { allocatable, ..Node::default() })));
}

fn add_pod(cluster: &mut Cluster, id: NodeId, requests: Requests) {
    let meta = Meta { uid: cluster.pods(id).len().to_string().as_str().into(), ..Meta::default() };
    cluster.add_pod(&name(id), Arc::new(Pod { meta, requests: requests.into(), ..Pod::default() }));
}

/// Mostly round, since rounding goes wrong at exact percentages first, and sometimes zero or absurd.
fn amount(random: &mut Rng, unit: i64) -> i64 {
    match random.u8(..20) {
        0 => 0,
        1 => random.i64(0..) >> random.u8(..63),
        2..6 => random.i64(1..8 * unit),
        _ => unit << random.u8(..4),
    }
}

fn total(profile: &Profile, requests: &Requests, release: model::Release) -> ResourceTotal {
    let total = ResourceTotal::new(profile, requests, Features::of(release));
    assert!(total.has_bounds());
    total
}

#[test]
fn a_search_finds_a_node_with_the_top_score_while_pods_come_and_go() {
    let (mut found, mut refused) = (0, 0);
    for seed in 0..150 {
        let (random, mut cluster, mut profile) = (&mut Rng::with_seed(seed), Cluster::default(), Profile::default());
        for _ in 0..random.usize(1..80) {
            add_node(&mut cluster, amount(random, 2000), amount(random, 4 * GIB), random.i64(1..12));
        }
        profile.fit.resources.iter_mut().for_each(|(_, weight)| *weight = [1, 1, 3][random.usize(..3)]);
        profile.score.iter_mut().for_each(|(_, weight)| *weight = random.i32(0..3));
        if random.bool() {
            profile.fit.strategy = ScoringStrategy::MostAllocated;
        }
        let (release, image_weight) = ([features::OLDEST, features::NEWEST][random.usize(..2)], random.i64(0..3));
        let images = Column::ById((0..cluster.width()).map(|_| [0, 0, 7, 100][random.usize(..4)]).collect());
        let mut allowed = cluster.empty_set();
        allowed.extend(cluster.live.ones().filter(|_| random.u8(..8) > 0));
        let mut tree = LoadTree::new(&cluster, allowed.clone(), &images);
        for _ in 0..60 {
            let wanted = requests(amount(random, 100), amount(random, GIB / 4));
            let total = total(&profile, &wanted, release);
            let score = |id| Some(total.on(cluster.load(id))? + image_weight * images.at(id));
            let (chosen, _) = tree.search(&cluster, (&total, image_weight), random);
            assert!(chosen.is_none_or(|id| allowed.contains(id) && score(id).is_some()), "seed {seed}");
            assert_eq!(chosen.and_then(score), allowed.ones().filter_map(score).max(), "seed {seed}");
            *if chosen.is_some() { &mut found } else { &mut refused } += 1;

            // As from the journal, the tree hears of each change only after all have happened.
            let changed: Vec<_> = chosen.into_iter().chain([(); 3].map(|()| random.usize(..cluster.width()))).collect();
            for &id in &changed {
                match cluster.pods(id).last().map(|pod| pod.meta.uid.clone()).filter(|_| random.u8(..3) == 0) {
                    Some(uid) => drop(cluster.remove_pod(&name(id), &uid)),
                    None => add_pod(&mut cluster, id, wanted.clone()),
                }
            }
            changed.into_iter().for_each(|id| tree.update(&cluster, id));
        }
    }
    assert!(found > 1000 && refused > 100, "{found} found, {refused} refused");
}

#[test]
fn ties_fall_evenly_wherever_they_lie_in_the_tree() {
    let (random, mut cluster) = (&mut Rng::with_seed(1), Cluster::default());
    for id in 0..60 {
        add_node(&mut cluster, 4000, 32 * GIB, 110);
        add_pod(&mut cluster, id, requests(if id < 10 { 1001 } else { random.i64(1001..1100) }, random.i64(1..GIB)));
    }
    let total = total(&Profile::default(), &requests(100, GIB), features::OLDEST);
    let score = |id| total.on(cluster.load(id));
    let ties: Vec<_> =
        cluster.live.ones().filter(|&id| score(id) == cluster.live.ones().flat_map(score).max()).collect();
    assert!((5..40).contains(&ties.len()), "{ties:?}");
    let (tree, mut wins) = (LoadTree::new(&cluster, cluster.live.clone(), &Column::SKIPPED), BTreeMap::new());
    for _ in 0..1000 * ties.len() {
        *wins.entry(tree.search(&cluster, (&total, 1), random).0.unwrap()).or_insert(0) += 1;
    }
    assert!(wins.keys().eq(&ties) && wins.values().all(|wins| (880..1120).contains(wins)), "{wins:?}");
}

#[test]
fn a_search_opens_few_branches_even_once_the_loads_have_levelled_out() {
    const NODES: usize = 1000;
    for release in [features::OLDEST, features::NEWEST] {
        let (random, mut cluster, profile) = (&mut Rng::with_seed(1), Cluster::default(), Profile::default());
        for id in 0..NODES {
            let (cpu, memory) = [(3920, 15 * GIB), (7910, 29 * GIB), (15_890, 120 * GIB)][id % 3];
            add_node(&mut cluster, cpu, memory - random.i64(0..1 << 22), 110);
            add_pod(&mut cluster, id, requests(random.i64(0..cpu / 2), random.i64(0..memory / 2)));
        }
        let (mut tree, mut opened) = (LoadTree::new(&cluster, cluster.live.clone(), &Column::SKIPPED), Vec::new());
        for _ in 0..5 * NODES {
            let wanted = requests(random.i64(50..800), random.i64(GIB / 8..3 * GIB));
            let (chosen, branches) = tree.search(&cluster, (&total(&profile, &wanted, release), 1), random);
            add_pod(&mut cluster, chosen.unwrap(), wanted);
            tree.update(&cluster, chosen.unwrap());
            opened.push(branches);
        }
        let mean = opened[4 * NODES..].iter().sum::<usize>() / NODES;
        assert!(mean < NODES / 7, "{mean} branches under {release}");
    }
}
