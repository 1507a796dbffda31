//! The promises to users: what each release stored is carried on, and none of its names is lost.

mod drains;
mod history;
mod names;
mod recording;
mod removals;
mod rollouts;

use std::{fs, path::Path};

use decant_lab::release;

use self::recording::Recording;
use crate::support::*;

/// This release's recording has only drains. Every other one must have all that the recorder brings about.
const ONLY_DRAINS: &str = "d484804";

#[test]
fn what_each_release_left_in_mid_flight_is_carried_on_and_its_names_still_work() {
    let entries = fs::read_dir(release::folder()).unwrap().map(|entry| entry.unwrap().path());
    let releases: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!releases.is_empty());
    for folder in releases {
        eprintln!("carrying on {}", folder.display());
        let read = |file| fs::read_to_string(folder.join(file)).unwrap();
        let s = Scene::without_controller();
        release::prepare(&s.lab).unwrap();
        let stored = Recording::load(&s, &read(release::STORED));
        s.start_controller(release::FLAGS);
        let _owner = s.lab.run_machine_controller(release::FOREIGN, "default", &s.lab);
        let surface = || release::surface(&s.lab, Path::new(DECANT), &s.controller()).unwrap();
        let mut names = surface();

        s.give_it_time();
        drains::stay_as_they_were(&s, &stored);
        if !folder.ends_with(ONLY_DRAINS) {
            rollouts::stay_as_they_were(&s, &stored);
            // A rollout's gauges are there only from its first reconcile until it is deleted.
            names.extend(surface());
            rollouts::complete(&s, &stored);
            removals::foreign_machines_are_handed_over(&s, &stored);
            removals::the_undo_finishes_with_its_hooks(&s);
            removals::the_volume_is_protected_until_its_loss_is_allowed(&s);
            history::shows_the_stored_records(&s, &stored);
        }
        drains::go_on(&s);
        history::gains_a_record_of_a_stored_drain(&s);
        // Some counters appear only once they have counted.
        names.extend(surface());
        names::has_every_name(&names, &read(release::SURFACE));
    }
}
