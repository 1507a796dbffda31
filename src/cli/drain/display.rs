//! Shows the progress of `decant drain`. On a terminal, each node has a live progress bar, under which its blockers
//! (the pods that keep the drain from finishing) are listed. In a pipe, one line is printed for each change.

use std::{collections::HashMap, sync::Arc, time::Duration};

use console::style;
use decant_api::{NodeDrain, Reason};
use decant_core::text;
use decant_rules::{history, pods::blocker};
use decant_runtime::clock;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::cli::{failure::Outcome, output, remedy, surge_rights::SurgeRights};

/// The fewest terminal rows that one node's details may use, however many nodes share the screen.
const FEWEST_ROWS: usize = 5;

/// The output of one `decant drain`. The maps are keyed by node name, and `said` has the last line that was printed for
/// each node.
pub enum Display {
    Live { screen: MultiProgress, bars: HashMap<String, ProgressBar>, name_width: usize },
    Plain { said: HashMap<String, String> },
}

/// Returns how many pods are gone, and the total, once the NodeDrain's status has those counts.
fn counts(drain: &NodeDrain) -> Option<(u64, u64)> {
    let pods = drain.status.as_ref()?.pods?;
    Some((pods.gone().into(), pods.total.try_into().ok()?))
}

/// Returns the word that describes the drain's state. The `Drained` condition is out of date if the API server refuses
/// status writes or if pods arrived after the drain, so those cases come first.
fn reason(drain: &NodeDrain) -> &str {
    if drain.status_refusal().is_some() {
        Reason::DrainError.into()
    } else if drain.has_late_pods() {
        Reason::LatePods.into()
    } else {
        drain.drained().map_or("Requested", |drained| &drained.reason)
    }
}

/// Returns a message to show with the drain's reason, or `None` if the reason and the pod counts say everything.
fn explanation(drain: &NodeDrain) -> Option<String> {
    if let Some(refusal) = drain.status_refusal() {
        return Some(refusal.to_owned());
    }
    if drain.has_late_pods() {
        return Some(format!("pods came after the drain. {}", blocker::summary(drain.blockers())));
    }
    let drained = drain.drained()?;
    let is_routine =
        drained.known_reason() == Some(Reason::Draining) && drain.blockers().is_empty() && counts(drain).is_some();
    (!is_routine && drained.known_reason() != Some(Reason::Drained)).then(|| drained.message.clone())
}

/// Shortens `details` to at most `rows` lines and says where to find the rest, because output that is taller than the
/// terminal would be cut off silently.
fn fit(details: String, rows: usize, node: &str) -> String {
    if details.lines().count() <= rows {
        return details;
    }
    let shown: Vec<_> = details.lines().take(rows - 1).collect();
    format!("{}\n    ... decant status {node} has the rest", shown.join("\n"))
}

fn summary(drain: &NodeDrain) -> String {
    let progress = counts(drain).map(|(gone, total)| format!(", {gone} of {total} pods gone"));
    let explanation = explanation(drain).map(|message| format!(": {message}"));
    format!(
        "{}: {}{}{}",
        drain.spec.node_name,
        reason(drain),
        progress.unwrap_or_default(),
        explanation.unwrap_or_default()
    )
}

impl Display {
    pub fn new(drains: &[Arc<NodeDrain>]) -> Self {
        let target = ProgressDrawTarget::stdout();
        if target.is_hidden() {
            return Self::Plain { said: HashMap::new() };
        }
        let name_width = drains.iter().map(|drain| drain.spec.node_name.len()).max().unwrap_or(0);
        Self::Live { screen: MultiProgress::with_draw_target(target), bars: HashMap::new(), name_width }
    }

    pub fn update(&mut self, drain: &NodeDrain, surge_rights: &SurgeRights) -> Outcome {
        let node = &drain.spec.node_name;
        match self {
            Self::Plain { said } => {
                let line = summary(drain);
                // Nothing is printed until the controller has observed the NodeDrain's current generation.
                let is_current =
                    drain.drained().is_some_and(|drained| drained.observed_generation == drain.metadata.generation);
                if (is_current || drain.status_refusal().is_some())
                    && said.insert(node.clone(), line.clone()).as_ref() != Some(&line)
                {
                    output::line(&line)?;
                    output::print(&remedy::Place::Here.for_stuck_drain(2, drain, surge_rights, clock::now()))?;
                }
            }
            Self::Live { screen, bars, name_width } => {
                let columns = usize::from(output::width().unwrap_or(80));
                // The bars share the terminal's rows equally, and each uses one row of its share for itself.
                let rows = (output::height().unwrap_or(24).saturating_sub(2) / bars.len().max(1)).saturating_sub(1);
                let name_width = (*name_width).min(columns.saturating_sub(52).max(12));
                let bar = bars
                    .entry(node.clone())
                    .or_insert_with(|| screen.add(new_bar(columns.saturating_sub(name_width + 42).clamp(10, 40))));
                let (gone, total) = counts(drain).unwrap_or((0, 0));
                // A drain that has started moves to the top, so that its bar stays in view above a long queue. A bar
                // stands at 0 of 1 until its NodeDrain has pod counts.
                let was_queued = bar.length() == Some(1) && bar.position() == 0;
                if total > 0 && was_queued {
                    screen.remove(bar);
                    screen.insert(0, bar.clone());
                }
                bar.set_length(total.max(1));
                bar.set_position(gone);
                bar.set_prefix(format!("{:name_width$}", text::shorten(node, name_width)));
                let details = match (drain.blockers(), explanation(drain)) {
                    ([], Some(message)) => output::paragraph(4, &message),
                    (blockers, _) => {
                        output::blockers(4, blockers)
                            + &remedy::Place::Here.for_stuck_drain(4, drain, surge_rights, clock::now())
                    }
                };
                let details = fit(details, rows.max(FEWEST_ROWS), node);
                let pods = counts(drain).map(|_| format!("{gone}/{total} pods  ")).unwrap_or_default();
                bar.set_message(format!("{pods}{}\n{details}", text::one_line(reason(drain))).trim_end().to_owned());
            }
        }
        Ok(())
    }

    /// Prints the final line for a node. `failure` says why the drain failed, in words that follow the node's name.
    pub fn finish(&mut self, drain: &NodeDrain, failure: Option<&String>) -> Outcome {
        let node = &drain.spec.node_name;
        let line = match failure {
            Some(why) if !drain.is_finished() => format!("{node} {why}"),
            _ => summary(drain),
        };
        let line = history::downtime(drain.recorded_outages())
            .into_iter()
            .fold(line, |line, downtime| format!("{line}; {downtime}"));
        match self {
            Self::Plain { .. } => output::line(&line),
            Self::Live { screen, bars, .. } => {
                if let Some(bar) = bars.remove(node) {
                    bar.finish_and_clear();
                }
                let mark = if failure.is_some() { style("✗").red() } else { style("✓").green() };
                screen.suspend(|| output::print(&format!("{mark} {}", output::paragraph(2, &line).trim_start())))
            }
        }
    }

    pub fn say(&self, text: &str) -> Outcome {
        match self {
            Self::Plain { .. } => output::line(text),
            Self::Live { screen, .. } => screen.suspend(|| output::line(text)),
        }
    }

    pub fn warn(&self, text: &str) {
        match self {
            Self::Plain { .. } => output::note(text),
            Self::Live { screen, .. } => screen.suspend(|| output::note(text)),
        }
    }
}

/// The bars of unfinished drains are left on the screen, because they show what each drain is waiting for.
impl Drop for Display {
    fn drop(&mut self) {
        if let Self::Live { screen, bars, .. } = self
            && !bars.is_empty()
        {
            // The terminal's echo of Ctrl-C has moved the cursor, so another redraw would land one line too low.
            screen.set_draw_target(ProgressDrawTarget::hidden());
            bars.clear();
            let _ = output::print("\n");
        }
    }
}

fn new_bar(width: usize) -> ProgressBar {
    let template = format!("{{spinner}} {{prefix:.bold}} {{elapsed:>3}} [{{bar:{width}.cyan}}] {{msg}}");
    let style =
        ProgressStyle::with_template(&template).unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    let bar = ProgressBar::with_draw_target(Some(1), ProgressDrawTarget::hidden()).with_style(style);
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}
