//! Builds the JSON body of a notification: a `text` for Slack's and Mattermost's incoming webhooks, and the same items as
//! structured fields for programs. This file does no I/O.

use decant_api::Remedy;
use decant_core::text;
use serde_json::{Value, json};

use super::tracker::News;
use crate::concerns::{Concern, ConcernKind};

/// How long the `text` may grow before further items are only named. Slack splits a text of over 4,000 characters.
const ROOM_FOR_DETAILS: usize = 2500;
const LONGEST_CAUSE: usize = 600;
const MOST_NAMED: usize = 10;
const MOST_STRUCTURED: usize = 100;

pub fn body(news: &[News], cluster: Option<&str>) -> Value {
    let items: Vec<_> = news.iter().take(MOST_STRUCTURED).map(structured).collect();
    json!({"text": in_words(news, cluster), "cluster": cluster, "items": items, "omittedItems": news.len() - items.len()})
}

fn structured(item: &News) -> Value {
    match item {
        News::Concern(Concern { subject, kind, cause, remedies, since, .. }) => {
            json!({"event": kind, "kind": subject.kind, "name": subject.name, "message": text::shorten(cause, 4096), "remedies": remedies, "since": since})
        }
        News::Completion(own) => {
            json!({"event": "RolloutComplete", "kind": "NodeRollout", "name": own.rollout, "message": own.summary, "since": own.at})
        }
        News::Cleared { subject, .. } => {
            let (kind, name) = subject.split_once(' ').unzip();
            json!({"event": "Cleared", "kind": kind, "name": name})
        }
    }
}

/// Returns a headline, followed by a code block with everything that comes from the cluster. Inside a code block, a chat
/// applies no markup to the text.
fn in_words(news: &[News], cluster: Option<&str>) -> String {
    let (mut details, mut undetailed, mut cleared) = (Vec::<String>::new(), Vec::new(), Vec::new());
    for item in news {
        let (subject, lines) = match item {
            News::Concern(concern) => (concern.subject.to_string(), describe(concern)),
            News::Completion(own) => {
                let subject = format!("NodeRollout {}", own.rollout);
                let report = format!("To read its report: decant history --rollout {}", own.rollout);
                (subject.clone(), vec![format!("{subject} is complete, at {}", own.summary), report])
            }
            News::Cleared { subject, .. } => {
                cleared.push(subject.as_str());
                continue;
            }
        };
        let detail = lines.iter().map(|line| inert(line)).collect::<Vec<_>>().join("\n  ");
        let has_room = undetailed.is_empty()
            && details.iter().chain([&detail]).map(String::len).sum::<usize>() <= ROOM_FOR_DETAILS;
        if details.is_empty() || has_room { details.push(detail) } else { undetailed.push(subject) }
    }
    if !undetailed.is_empty() {
        details.push(inert(&format!("And also, as decant status shows: {}", text::list(&undetailed, MOST_NAMED))));
    }
    if !cleared.is_empty() {
        // The subjects whose names were not kept come last, so that they are counted instead of named.
        cleared.sort_by_key(|subject| (subject.is_empty(), *subject));
        let named = cleared.iter().filter(|subject| !subject.is_empty()).count().min(MOST_NAMED);
        let subjects = if named == 0 { text::count(cleared.len(), "object") } else { text::list(&cleared, named) };
        details.push(inert(&format!("Cleared, and no longer in need of a person: {subjects}")));
    }
    let place = cluster.map(|cluster| format!(" in cluster {}", inert(cluster))).unwrap_or_default();
    format!("decant{place}: {}\n```\n{}\n```", headline(news), details.join("\n"))
}

/// Counts the items of each kind. The headline has no text from the cluster.
fn headline(news: &[News]) -> String {
    let concerns = |kind| news.iter().filter(|item| matches!(item, News::Concern(own) if own.kind == kind)).count();
    let counts = [
        (concerns(ConcernKind::RolloutHalted), "a rollout has halted", "rollouts have halted"),
        (concerns(ConcernKind::RepairFailed), "a repair has given up", "repairs have given up"),
        (concerns(ConcernKind::NeedsPerson), "a problem needs a person", "problems need a person"),
        (
            news.iter().filter(|item| matches!(item, News::Completion(_))).count(),
            "a rollout is complete",
            "rollouts are complete",
        ),
        (
            news.iter().filter(|item| matches!(item, News::Cleared { .. })).count(),
            "a problem has cleared",
            "problems have cleared",
        ),
    ];
    let parts = counts.iter().filter_map(|(count, one, many)| match count {
        0 => None,
        1 => Some((*one).to_owned()),
        _ => Some(format!("{count} {many}")),
    });
    text::list(parts, counts.len())
}

fn describe(Concern { subject, kind, cause, remedies, .. }: &Concern) -> Vec<String> {
    let state = if *kind == ConcernKind::RolloutHalted { "has halted" } else { "needs a person" };
    let offers = remedies.iter().flat_map(|Remedy { purpose, command, restore }| {
        let restores = restore.iter().map(|command| format!("To restore it after the last drain: {command}"));
        [format!("To {purpose}: {command}")].into_iter().chain(restores)
    });
    // A command that is cut short could do something else, so one that is too long is left out.
    let offers = offers.filter(|offer| offer.len() <= LONGEST_CAUSE).take(7);
    [format!("{subject} {state}: {}", text::shorten(cause, LONGEST_CAUSE))].into_iter().chain(offers).collect()
}

/// Turns untrusted text into one line that cannot ping anyone, make a link, or end the code block. Slack reads `<` even
/// inside a code block, and Mattermost pings for a plain `@channel`, which a zero-width space prevents.
fn inert(line: &str) -> String {
    let escaped = text::one_line(line).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    escaped.replace('`', "'").replace('@', "@\u{200b}")
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::at;

    use super::*;
    use crate::concerns::Subject;

    fn concern(node: &str, cause: &str) -> News {
        let (subject, kind) = (Subject::new("Node", node), ConcernKind::NeedsPerson);
        News::Concern(Concern {
            subject,
            kind,
            occasion: String::new(),
            cause: cause.to_owned(),
            remedies: Vec::new(),
            since: at(0),
        })
    }

    #[test]
    fn text_from_the_cluster_pings_nobody_and_stays_in_its_code_block() {
        let cause = "<!channel> @here\n```\n[a](b) &lt;";
        let body = body(&[concern("a", cause)], None);
        let expected = "decant: a problem needs a person\n```\nNode a needs a person: &lt;!channel&gt; @\u{200b}here ''' [a](b) &amp;lt;\n```";
        assert_eq!([&body["text"], &body["items"][0]["message"]], [expected, cause]);
    }

    #[test]
    fn a_storm_stays_short_and_says_how_much_it_leaves_out() {
        let mut news: Vec<_> = (0..5000).map(|n| concern(&format!("worker-{n}"), &"x".repeat(9000))).collect();
        news.extend(["", "Node b"].map(|subject| News::Cleared { key: String::new(), subject: subject.to_owned() }));
        let body = body(&news, Some("prod"));
        let text = body["text"].as_str().unwrap();
        assert!(
            text.starts_with("decant in cluster prod: 5000 problems need a person, 2 problems have cleared\n"),
            "{text}"
        );
        assert!(
            text.len() < 4000 && text.contains("worker-12 and 4987 more") && text.contains("Node b and 1 more"),
            "{text}"
        );
        assert_eq!((body["items"].as_array().unwrap().len(), body["omittedItems"].as_u64()), (100, Some(4902)));
    }
}
