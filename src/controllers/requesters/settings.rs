//! The flags of `decant run` that configure the requesters, which are the controllers that create NodeDrains: the
//! annotation protocols, the Machine controller and the rollout controller.

use decant_api::names;
use decant_core::text;

fn namespace(text: &str) -> Result<String, &'static str> {
    text::is_dns_label(text, 63)
        .then(|| text.to_owned())
        .ok_or("use at most 63 small letters, digits and inner hyphens")
}

#[derive(Clone, Default, clap::Args)]
pub struct RequesterSettings {
    /// The protocols through which node agents may ask for a drain by annotating their Node [default: none]
    #[arg(
        long,
        env = "DECANT_ANNOTATION_PROTOCOLS",
        value_delimiter = ',',
        ignore_case = true,
        value_name = "PROTOCOLS"
    )]
    pub annotation_protocols: Vec<AnnotationProtocol>,
    /// How many failed hosts may be preserved for debugging at once, across all Machines that set preserveOnFailure
    #[arg(long, env = "DECANT_MAX_PRESERVED", default_value_t = 3, value_name = "COUNT")]
    pub max_preserved: usize,
    /// The namespace of the Jobs that rollouts run
    #[arg(long, env = "DECANT_JOB_NAMESPACE", default_value = names::DEFAULT_JOB_NAMESPACE, value_parser = namespace, value_name = "NAME")]
    pub job_namespace: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum AnnotationProtocol {
    Openshift,
    Deckhouse,
}
