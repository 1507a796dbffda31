//! Telling one dead host from an outage of many. No I/O.

use decant_api::Time;

use crate::model::Node;

/// How many nodes of a group are Ready.
#[derive(Clone, Copy, Debug, Default)]
pub struct GroupHealth {
    nodes: usize,
    unready: usize,
}

impl GroupHealth {
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        nodes.into_iter().fold(Self::default(), |health, node| Self {
            nodes: health.nodes + 1,
            unready: health.unready + usize::from(!node.is_ready()),
        })
    }

    /// When most nodes are not Ready at once, the network or the control plane is the likelier cause, and their pods may
    /// well be running.
    pub fn is_mostly_unready(self) -> bool {
        self.unready * 2 > self.nodes
    }

    /// Whether `node`, which is of this group, is a dead host that the group's rules should no longer hold back.
    pub fn excuses(self, node: &Node, now: Time) -> bool {
        node.is_dead(now) && !self.is_mostly_unready()
    }
}
