//! Reads what `decant check` needs besides the pods, and has [`decant_rules::survival`] judge each workload.
//!
//! Everything that the role `view` allows is required. Nodes, volumes and DrainPolicies are read if the user may read
//! them, and the report says what was left out otherwise.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use decant_api::{LabelSelector, Remedy, Uid};
use decant_core::{Cached, Query, Result};
use decant_rules::{
    fit,
    model::{Claim, Job, Node, Pod, Service, Workload, WorkloadName, kinds},
    pods::{PodContext, surge},
    survival::{self, Drains, Stranded, Subject},
};
use decant_runtime::{Client, Store};

use super::{
    pods::{self, Drainer, Replicas},
    report::{CheckReport, WorkloadReport},
};
use crate::{
    cli::{
        connection::Connection,
        plan::{find_autoscaler, unless_forbidden},
        surge_rights::SurgeRights,
    },
    cluster::{Cluster, Load},
};

/// Whether pods fit elsewhere is simulated for each node, so its cost grows with the square of the cluster's size.
const MOST_NODES_FOR_FIT: usize = 200;

/// The question that a check answers.
pub struct Survey<'a> {
    /// The namespace of the workloads. An empty name stands for all namespaces.
    pub namespace: &'a str,
    /// The selector that a workload's own labels, or those of one of its pods, must match.
    pub selector: &'a LabelSelector,
    pub drainer: Drainer,
    pub drains: Drains<'a>,
}

/// The objects around the pods.
struct Surroundings {
    deployments: Store<Workload>,
    stateful_sets: Store<Workload>,
    jobs: Store<Job>,
    claims: Store<Claim>,
    services: HashMap<String, Vec<Arc<Service>>>,
    /// The pods whose replacements could not run on another node.
    stranded: HashMap<Uid, Stranded>,
    /// The stranded pods that have a PodDisruptionBudget, by the UID of that budget and by their node.
    stranded_by_budget: HashMap<(Uid, String), Vec<PodContext>>,
    /// All the Nodes, if they are known to be all that pods can move to.
    fixed_nodes: Option<Vec<Arc<Node>>>,
    /// The command that grants the permissions for Surge, if decant makes the drains and is known to lack them.
    missing_grant: Option<Remedy>,
}

impl Survey<'_> {
    pub async fn run(&self, connection: &Connection) -> Result<CheckReport> {
        let mut left_out = Vec::new();
        let cluster = self.read_cluster(connection, &mut left_out).await?;
        let mut around = self.read_surroundings(&cluster.client).await?;
        around.missing_grant = self.find_missing_grant(connection, &mut left_out).await;
        let local_claims = read_local_claims(&cluster, &around.claims, &mut left_out).await?;
        let note_ties = |pod: &Pod| {
            let is_local = |claim| local_claims.contains(&format!("{}/{claim}", pod.meta.namespace));
            if pod.lasting_claims().any(is_local) {
                around.stranded.insert(pod.meta.uid.clone(), Stranded::LocalVolume);
            } else if pod.names_its_node() || pod.placement().names_one_node() {
                around.stranded.insert(pod.meta.uid.clone(), Stranded::Pinned);
            }
        };
        let mut workloads =
            pods::read(&cluster, &kinds::pods().within(self.namespace), self.drainer, note_ties).await?;
        for name in around.wanting_pods() {
            workloads.entry(name).or_default();
        }

        let in_use = workloads.values().flat_map(Replicas::nodes).filter(|node| (self.drains.includes)(node));
        if let Some(without_room) = find_pods_without_room(&cluster, in_use, &mut left_out).await? {
            around.stranded.extend(without_room.into_iter().map(|pod| (pod, Stranded::NoRoom)));
            around.fixed_nodes = Some(cluster.nodes.all());
        }
        around.index_stranded_pods(&workloads);
        let selected = workloads.iter().filter(|(name, replicas)| around.matches(name, replicas, self.selector));
        let judge = |(name, replicas): (&WorkloadName, &Replicas)| {
            WorkloadReport::new(name, around.judge(name, &replicas.expand(), self.drains))
        };
        Ok(CheckReport::new(selected.map(judge).collect(), left_out, around.missing_grant.clone()))
    }

    async fn find_missing_grant(&self, connection: &Connection, left_out: &mut Vec<&'static str>) -> Option<Remedy> {
        let Drainer::Decant(_) = self.drainer else { return None };
        match SurgeRights::check(connection).await {
            SurgeRights::Granted => None,
            SurgeRights::Missing(grant) => Some(grant),
            SurgeRights::Unknown(_) => {
                left_out.push(
                    "whether decant has the permissions for Surge, since its ClusterRoleBindings cannot be read; the \
                     verdicts assume that it has",
                );
                None
            }
        }
    }

    /// Reads the objects that decide what a drain does with each pod.
    async fn read_cluster(&self, connection: &Connection, left_out: &mut Vec<&'static str>) -> Result<Cluster> {
        let client = &connection.client;
        let cluster = Cluster {
            budgets: self.list(client, kinds::budgets()).await?,
            daemon_sets: self.list(client, kinds::daemon_sets()).await?,
            policies: Store::new(client, kinds::policies()).optional(),
            ..Cluster::new(client, &connection.namespace)
        };
        cluster.drains.assume_empty();
        if unless_forbidden(cluster.nodes.relist().await)?.is_none() {
            cluster.nodes.assume_empty();
        }
        let read_rules = async || cluster.namespaces.relist().await.and(cluster.policies.relist().await);
        let has_rules = matches!(self.drainer, Drainer::Decant(_));
        if !has_rules || unless_forbidden(read_rules().await)?.is_none() {
            left_out.extend(has_rules.then_some("the rules of DrainPolicies, which you may not read"));
            cluster.policies.assume_empty();
        }
        Ok(cluster)
    }

    async fn list<T: Cached>(&self, client: &Client, kind: Query) -> Result<Store<T>> {
        Load::Required.store(client, kind.within(self.namespace)).await
    }

    async fn read_surroundings(&self, client: &Client) -> Result<Surroundings> {
        let (deployments, stateful_sets, jobs, claims, all_services) = tokio::try_join!(
            self.list(client, kinds::deployments()),
            self.list(client, kinds::stateful_sets()),
            self.list(client, kinds::jobs()),
            self.list(client, kinds::claims()),
            self.list::<Service>(client, kinds::services()),
        )?;
        let mut services = HashMap::<_, Vec<_>>::new();
        for service in all_services.all() {
            services.entry(service.meta.namespace.clone()).or_default().push(service);
        }
        let (stranded, stranded_by_budget) = Default::default();
        Ok(Surroundings {
            deployments,
            stateful_sets,
            jobs,
            claims,
            services,
            stranded,
            stranded_by_budget,
            fixed_nodes: None,
            missing_grant: None,
        })
    }
}

/// Returns the claims whose volumes are local to a host, as `namespace/name`.
async fn read_local_claims(
    cluster: &Cluster,
    claims: &Store<Claim>,
    left_out: &mut Vec<&'static str>,
) -> Result<HashSet<String>> {
    if claims.all().is_empty() {
        return Ok(HashSet::new());
    }
    let volumes = unless_forbidden(cluster.read_host_volumes().await)?;
    left_out.extend(
        volumes.is_none().then_some("whether volumes are local to a node, since you may not list PersistentVolumes"),
    );
    Ok(volumes.iter().flat_map(|volumes| volumes.iter()).map(|volume| volume.claim.clone()).collect())
}

/// Simulates the drain of each of the `nodes` alone, and returns the UIDs of the pods whose replacements would find no
/// room. Returns `None` if that cannot be simulated.
async fn find_pods_without_room(
    cluster: &Cluster,
    nodes: impl Iterator<Item = &str>,
    left_out: &mut Vec<&'static str>,
) -> Result<Option<Vec<Uid>>> {
    let inventory = match cluster.nodes.all().len() {
        0 => None,
        1..=MOST_NODES_FOR_FIT => unless_forbidden(cluster.read_inventory(nodes.map(str::to_owned).collect()).await)?,
        _ => {
            left_out.push("whether the pods fit on other nodes, since the cluster is too large; decant plan says that for chosen nodes");
            return Ok(None);
        }
    };
    let Some(inventory) = inventory else {
        left_out.push("whether the pods fit on other nodes, since you may not read the whole cluster");
        return Ok(None);
    };
    if find_autoscaler(cluster, &inventory).await.is_some() {
        left_out.push("whether the pods fit on other nodes, since an autoscaler may add nodes");
        return Ok(None);
    }
    let fits: Vec<_> =
        inventory.examined.iter().map(|name| fit::judge(&inventory, |node| node.name() == name)).collect();
    let is_unsure = fits.iter().any(|fit| fit.verdict == fit::Verdict::Unknown);
    left_out.extend(
        is_unsure.then_some("whether the pods of some nodes fit elsewhere, which decant plan cannot tell either"),
    );
    Ok(Some(fits.into_iter().flat_map(|fit| fit.without_room).map(|pod| pod.uid).collect()))
}

impl Surroundings {
    fn spec(&self, WorkloadName { namespace, kind, name }: &WorkloadName) -> Option<Arc<Workload>> {
        match kind.as_str() {
            "Deployment" => self.deployments.get_in(namespace, name),
            "StatefulSet" => self.stateful_sets.get_in(namespace, name),
            _ => None,
        }
    }

    fn job(&self, WorkloadName { namespace, kind, name }: &WorkloadName) -> Option<Arc<Job>> {
        self.jobs.get_in(namespace, name).filter(|_| kind == "Job")
    }

    /// Returns the Deployments and StatefulSets that should have pods, whether or not they have any yet.
    fn wanting_pods(&self) -> Vec<WorkloadName> {
        let of_kind = |(kind, store): (&str, &Store<Workload>)| {
            let wanting = store.all().into_iter().filter(|own| own.spec.replicas > 0 && !own.meta.is_deleting());
            let name = |own: Arc<Workload>| WorkloadName {
                namespace: own.meta.namespace.clone(),
                kind: kind.to_owned(),
                name: own.meta.name.clone(),
            };
            wanting.map(name).collect::<Vec<_>>()
        };
        [("Deployment", &self.deployments), ("StatefulSet", &self.stateful_sets)].map(of_kind).concat()
    }

    fn matches(&self, name: &WorkloadName, replicas: &Replicas, selector: &LabelSelector) -> bool {
        self.spec(name).is_some_and(|spec| spec.meta.labels.selected_by(selector))
            || self.job(name).is_some_and(|job| job.meta.labels.selected_by(selector))
            || replicas.samples().any(|sample| sample.pod.meta.labels.selected_by(selector))
    }

    fn index_stranded_pods(&mut self, workloads: &BTreeMap<WorkloadName, Replicas>) {
        let is_guarded = |replicas: &&Replicas| replicas.samples().any(|sample| sample.budget().is_some());
        let guarded = workloads.values().filter(|_| !self.stranded.is_empty()).filter(is_guarded);
        for context in guarded.flat_map(Replicas::expand).filter(|own| self.stranded.contains_key(&own.pod.meta.uid)) {
            if let Some(key) = budget_and_node(&context) {
                self.stranded_by_budget.entry(key).or_default().push(context);
            }
        }
    }

    fn judge(&self, name: &WorkloadName, pods: &[PodContext], drains: Drains) -> Vec<survival::Finding> {
        let (spec, job, sample) = (self.spec(name), self.job(name), pods.first());
        let services = self.services.get(&name.namespace).map_or(&[][..], Vec::as_slice);
        let objection = sample.and_then(|PodContext { pod, budgets, .. }| {
            let Some(deployment) = &spec else { return Some("it is not a Deployment's pod".to_owned()) };
            let claims = pod.lasting_claims().filter_map(|claim| self.claims.get_in(&name.namespace, &claim));
            surge::objection(pod, deployment, budgets, services, &claims.map(Arc::unwrap_or_clone).collect::<Vec<_>>())
        });
        let selects_the_pods = |service: &&Arc<Service>| {
            let selector = &service.spec.selector;
            selector.iter().next().is_some() && sample.is_some_and(|sample| sample.pod.meta.labels.includes(selector))
        };
        let has_only_two_nodes = self.fixed_nodes.as_ref().zip(sample).is_some_and(|(nodes, sample)| {
            let placement = sample.pod.placement();
            nodes.iter().filter(|node| placement.selects(node) && !placement.is_tainted_off(node)).take(3).count() == 2
        });
        let stranded_beside = |context: &PodContext| {
            let beside =
                budget_and_node(context).and_then(|key| self.stranded_by_budget.get(&key)).into_iter().flatten();
            beside.filter(|other| other.workload().is_some_and(|workload| workload != *name)).collect()
        };
        let subject = Subject {
            spec: spec.as_deref(),
            job: job.as_deref(),
            pods,
            surge_objection: objection.as_deref().or(self.missing_grant.as_ref().map(|_| surge::NOT_PERMITTED)),
            service: services.iter().find(selects_the_pods).map(|service| service.meta.name.as_str()),
            stranded: &|pod| self.stranded.get(&pod.meta.uid).copied(),
            stranded_beside: &stranded_beside,
            has_only_two_nodes,
        };
        survival::judge(&subject, drains)
    }
}

fn budget_and_node(context: &PodContext) -> Option<(Uid, String)> {
    Some((context.budget()?.meta.uid.clone(), context.pod.spec.node_name.clone()))
}
