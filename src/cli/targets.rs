//! The nodes that a command is about. All are resolved before anything is changed.

use std::sync::Arc;

use decant_core::text;
use decant_rules::model::{Node, kinds};
use decant_runtime::Client;

use super::failure::{Failure, Outcome};

#[derive(clap::Args)]
#[group(id = "targets", required = true, multiple = false)]
pub struct Targets {
    /// The nodes
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// The nodes with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Option<String>,
}

impl Targets {
    pub fn selector(&self) -> Option<&str> {
        self.selector.as_deref()
    }

    /// Whether the user typed each node's name, and so knows exactly which nodes are meant.
    pub fn are_named(&self) -> bool {
        !self.nodes.is_empty()
    }

    /// Each once, in order of name.
    pub async fn resolve(&self, client: &Client) -> Outcome<Vec<Arc<Node>>> {
        let (nodes, unknown) = self.look_up(client).await?;
        refuse_unknown("node", &unknown)?;
        Ok(nodes)
    }

    /// The nodes, and the names that no node has.
    pub async fn look_up(&self, client: &Client) -> Outcome<(Vec<Arc<Node>>, Vec<String>)> {
        if let Some(selector) = &self.selector {
            return Ok((select(client, selector).await?, Vec::new()));
        }
        let (mut nodes, mut unknown) = (Vec::new(), Vec::new());
        for name in plain_names(&self.nodes, &["node", "nodes"]) {
            match find_node(client, &name).await? {
                Some(node) => nodes.push(node),
                None => unknown.push(name),
            }
        }
        Ok((nodes, unknown))
    }
}

/// A name that no Node could have is not sent to the API server.
pub async fn find_node(client: &Client, name: &str) -> Outcome<Option<Arc<Node>>> {
    Ok(if text::is_object_name(name) { client.get(&kinds::nodes(), name).await?.map(Arc::new) } else { None })
}

/// Sorted and without repeats, or the `kind/` that `kubectl get -o name` puts in front.
pub fn plain_names(names: &[String], kinds: &[&str]) -> Vec<String> {
    let plain = |name: &String| {
        name.split_once('/').filter(|(kind, _)| kinds.contains(kind)).map_or(name.clone(), |(_, name)| name.to_owned())
    };
    names.iter().map(plain).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

pub fn refuse_unknown(kind: &str, names: &[String]) -> Outcome {
    if names.is_empty() {
        return Ok(());
    }
    let names = text::list(names.iter().map(|name| format!("{:?}", text::shorten(name, 260))), 5);
    Err(Failure::BadInput(format!("there is no {kind} {names}; nothing was changed")))
}

async fn select(client: &Client, selector: &str) -> Outcome<Vec<Arc<Node>>> {
    if selector.trim().is_empty() {
        return Err(Failure::BadInput(
            "the selector is empty, which would mean every node; name the nodes or their labels".to_owned(),
        ));
    }
    match client.list::<Node>(kinds::nodes().with_labels(selector)).await {
        Ok(nodes) if nodes.is_empty() => Err(Failure::BadInput(format!("no node matches the selector {selector:?}"))),
        Err(error) if error.code() == Some(400) => {
            Err(Failure::BadInput(format!("the selector {selector:?} is not valid: {error}")))
        }
        other => Ok(other?),
    }
}
