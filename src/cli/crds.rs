//! `decant crds` prints decant's CustomResourceDefinitions as YAML. It does not contact a cluster.

use decant_api::crds;

use super::{
    failure::{Failure, Outcome},
    output,
};

#[derive(clap::Args)]
pub struct Crds {
    /// Print only the CustomResourceDefinition of this kind, such as machines
    kind: Option<String>,
}

impl Crds {
    pub fn run(self) -> Outcome {
        let all = crds();
        let wanted = all.iter().filter(|crd| {
            let names = &crd.spec.names;
            self.kind
                .as_ref()
                .is_none_or(|kind| kind.eq_ignore_ascii_case(&names.plural) || kind.eq_ignore_ascii_case(&names.kind))
        });
        let documents = wanted.map(output::yaml).collect::<Outcome<Vec<_>>>()?;
        if documents.is_empty() {
            let kinds = decant_core::text::list(all.iter().map(|crd| &crd.spec.names.plural), 9);
            return Err(Failure::BadInput(format!(
                "no kind {:?}; the kinds are {kinds}",
                self.kind.unwrap_or_default()
            )));
        }
        output::print(&documents.join("---\n"))
    }
}
