//! A property test of admission. It runs random fleets, policies and orders of requests through [`Grants`] and the
//! admission rules, while the cached objects lag behind the true state.

use std::collections::BTreeSet;

use decant_api::DrainPolicy;
use decant_rules::{
    fixtures::{at, drain, merge, node, object, ready, seeded, unready_for},
    policy::Policies,
};
use proptest::prelude::*;
use serde_json::json;

use super::*;

#[derive(Clone, Copy, Debug)]
struct Host {
    pool: u8,
    zone: u8,
    cordoned: bool,
    /// For how many seconds the node has not been Ready.
    unready: Option<i64>,
    control_plane: bool,
}

/// A policy. Each limit is a number and a flag that says whether the number counts nodes or tens of percent.
#[derive(Clone, Copy, Debug)]
struct Rules {
    pool: Option<u8>,
    most: Option<(usize, bool)>,
    least: Option<(usize, bool)>,
    by_zone: bool,
    paused: bool,
}

#[derive(Clone, Copy, Debug)]
enum Happening {
    Request(usize),
    Release(usize),
    /// The caches catch up with the cordon of this host, or with its drain's status.
    ShowNode(usize),
    ShowStatus(usize),
}

#[derive(Clone, Copy, Debug, Default)]
struct State {
    asked: Option<i64>,
    held: bool,
    node_shows: bool,
    status_shows: bool,
}

fn hosts() -> impl Strategy<Value = Vec<Host>> {
    let rare = || prop::bool::weighted(0.12);
    let host =
        (0..2_u8, 0..3_u8, rare(), prop::option::weighted(0.25, prop::sample::select(&[3_i64, 300][..])), rare());
    prop::collection::vec(
        host.prop_map(|(pool, zone, cordoned, unready, control_plane)| Host {
            pool,
            zone,
            cordoned,
            unready,
            control_plane,
        }),
        2..14,
    )
}

fn rules() -> impl Strategy<Value = Vec<Rules>> {
    let limit = || prop::option::of((0..6_usize, any::<bool>()));
    let rules = (prop::option::of(0..2_u8), limit(), limit(), prop::bool::weighted(0.3), prop::bool::weighted(0.05));
    prop::collection::vec(
        rules.prop_map(|(pool, most, least, by_zone, paused)| Rules { pool, most, least, by_zone, paused }),
        0..3,
    )
}

fn happenings() -> impl Strategy<Value = Vec<Vec<Happening>>> {
    let host = || 0..14_usize;
    let one = prop_oneof![
        4 => host().prop_map(Happening::Request),
        1 => host().prop_map(Happening::Release),
        1 => host().prop_map(Happening::ShowNode),
        1 => host().prop_map(Happening::ShowStatus),
    ];
    prop::collection::vec(prop::collection::vec(one, 1..5), 1..15)
}

fn policy(rules: Rules) -> Arc<DrainPolicy> {
    let limit = |limit: Option<(usize, bool)>| {
        limit.map(|(n, is_percent)| if is_percent { json!(format!("{}%", n * 10)) } else { json!(n) })
    };
    let spec = json!({
        "nodeSelector": rules.pool.map(|pool| json!({"matchLabels": {"pool": pool.to_string()}})),
        "maxUnavailable": limit(rules.most),
        "minAvailable": limit(rules.least),
        "topologyKey": rules.by_zone.then_some("zone"),
        "paused": rules.paused,
    });
    object("p", json!({}), json!({"spec": spec}))
}

fn cached_node(n: usize, host: Host, state: State) -> Arc<Node> {
    let labels = json!({"pool": host.pool.to_string(), "zone": host.zone.to_string(), names::CONTROL_PLANE[0]: host.control_plane.then_some("")});
    let mut fields = host.unready.map_or(ready("True"), |seconds| unready_for("Unknown", seconds));
    let metadata = json!({"labels": labels, "annotations": {
        names::HELD_SINCE: state.node_shows.then_some(""),
        names::ADDED: (state.node_shows && !host.cordoned).then_some("unschedulable"),
    }});
    merge(&mut fields, &json!({"metadata": metadata, "spec": {"unschedulable": host.cordoned || state.node_shows}}));
    node(&format!("n{n}"), fields)
}

fn cached_drain(n: usize, state: State) -> Option<Arc<NodeDrain>> {
    let fields = json!({
        "metadata": {"creationTimestamp": at(state.asked?)},
        "spec": {"nodeName": format!("n{n}"), "nodeUID": format!("n{n}-uid")},
        "status": {"admittedAt": state.status_shows.then(|| at(0))},
    });
    Some(drain(&format!("{n} {}", state.asked?), fields))
}

/// Whether host `n` may be taken out of service. This is computed from the true state, independently of the code under
/// test.
fn may_take(n: usize, hosts: &[Host], states: &[State], rules: &[Rules]) -> bool {
    let (own, all) = (hosts[n], || hosts.iter().zip(states).enumerate());
    let is_dead = own.unready == Some(300);
    let policies_agree = rules.iter().filter(|rules| rules.pool.is_none_or(|pool| pool == own.pool)).all(|rules| {
        let selected: Vec<_> = all().filter(|(_, (host, _))| rules.pool.is_none_or(|pool| pool == host.pool)).collect();
        let is_true_of_most = |holds: fn(&Host) -> bool| {
            selected.iter().filter(|(_, (host, _))| holds(host)).count() > selected.len() / 2
        };
        let is_only_cordoned = |host: &Host| host.cordoned && host.unready.is_none();
        let costs = match own.unready {
            Some(_) => !is_dead || is_true_of_most(|host| host.unready.is_some()),
            None => !own.cordoned || is_true_of_most(is_only_cordoned),
        };
        let is_up = |host: &Host| host.unready.is_none() && (!host.cordoned || is_only_cordoned(&own));
        let up = selected.iter().filter(|(m, (host, state))| *m != n && !state.held && is_up(host)).count();
        let number =
            |(limit, is_percent): (usize, bool)| if is_percent { (selected.len() * limit).div_ceil(10) } else { limit };
        let zones: BTreeSet<_> =
            selected.iter().filter(|(m, (_, state))| *m == n || state.held).map(|(_, (host, _))| host.zone).collect();
        let is_within = rules.most.is_none_or(|most| selected.len() - up <= number(most))
            && rules.least.is_none_or(|least| up >= number(least));
        !rules.paused && (!rules.by_zone || zones.len() == 1) && (!costs || is_within)
    });
    let peers = || all().filter(|(m, (host, _))| *m != n && host.control_plane && own.control_plane);
    let unready_members = 1 + peers().filter(|(_, (peer, _))| peer.unready.is_some()).count();
    let is_spared = is_dead && unready_members * 2 <= 1 + peers().count();
    let is_fit = |peer: &Host| peer.unready.is_none() && (!peer.cordoned || own.cordoned);
    policies_agree && peers().all(|(_, (peer, state))| !state.held && (is_spared || is_fit(peer)))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_limit_is_exceeded_and_all_that_may_start_do(hosts in hosts(), rules in rules(), rounds in happenings()) {
        let policies = Policies::of(rules.iter().copied().map(policy).collect());
        let (mut states, mut grants, mut clock) = (vec![State::default(); hosts.len()], Grants::default(), 0);
        for round in rounds {
            for happening in round {
                let (Happening::Request(n) | Happening::Release(n) | Happening::ShowNode(n) | Happening::ShowStatus(n)) = happening;
                let state = &mut states[n % hosts.len()];
                clock += 1;
                match happening {
                    Happening::Request(_) => state.asked = state.asked.or(Some(clock)),
                    Happening::Release(_) => *state = State::default(),
                    Happening::ShowNode(_) => state.node_shows = state.held,
                    Happening::ShowStatus(_) => state.status_shows = state.held,
                }
            }
            let nodes: Vec<_> = (0..hosts.len()).map(|n| cached_node(n, hosts[n], states[n])).collect();
            let members: Vec<_> = nodes.iter().filter(|node| node.is_control_plane()).cloned().collect();
            let drains: Vec<_> = (0..hosts.len()).filter_map(|n| cached_drain(n, states[n])).collect();
            // Like the controller, the test decides again after each time that the control-plane lock is taken.
            for _ in 0..2 {
                let (candidates, held) = grants.candidates_and_held(&drains, |name| nodes.iter().find(|node| node.name() == name).cloned());
                let snapshot = Snapshot { policies: &policies, nodes: &nodes, members: &members, held: &held, holder: None, last_domains: &HashMap::new(), stale: None, now: at(0) };
                for (candidate, decision) in admission::decide(&candidates, &snapshot, |_| None, |_: &Candidate, _: &Check| unreachable!()).0 {
                    let n: usize = candidate.node.name()[1..].parse().unwrap();
                    if !matches!(decision, Decision::Wait(_)) {
                        prop_assert!(!states[n].held && may_take(n, &hosts, &states, &rules), "host {n} was admitted past a limit");
                        let is_older = |m: &usize| states[*m].asked.is_some() && states[*m].asked < states[n].asked && !states[*m].held;
                        prop_assert!(!(0..hosts.len()).filter(is_older).any(|m| may_take(m, &hosts, &states, &rules)), "host {n} jumped the queue");
                        states[n].held = true;
                        grants.results.insert(candidate.drain.id(), AdmissionResult::Admitted);
                    }
                }
            }
            for n in (0..hosts.len()).filter(|n| states[*n].asked.is_some() && !states[*n].held) {
                prop_assert!(!may_take(n, &hosts, &states, &rules), "host {n} could have been admitted");
            }
        }
    }
}
