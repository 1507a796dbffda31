//! Tells a single dead host from an outage that affects many nodes.
//!
//! A node is called dead once it has not been Ready for 5 minutes. Several rules are relaxed for a dead node so that it
//! can be removed, but only while at least half of the nodes in its group are Ready.

use decant_api::Time;

use crate::model::Node;

/// How many nodes of a group are not Ready. A group is, for example, the nodes of one DrainPolicy or the members of
/// etcd.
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

    /// Whether more than half of the nodes are not Ready. The network or the control plane is then the likelier cause,
    /// and the pods on those nodes may well be running.
    pub fn is_mostly_unready(self) -> bool {
        self.unready * 2 > self.nodes
    }

    /// Whether `node`, which must be in this group, is a dead host whose drain should no longer wait for the group's
    /// rules.
    pub fn may_disregard(self, node: &Node, now: Time) -> bool {
        node.is_dead(now) && !self.is_mostly_unready()
    }
}
