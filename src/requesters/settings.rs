//! The requesters' flags of `decant run`.

#[derive(Clone, Default, clap::Args)]
pub struct RequesterSettings {
    /// The Node annotations to serve drain requests from [default: none]
    #[arg(
        long,
        env = "DECANT_ANNOTATION_PROTOCOLS",
        value_delimiter = ',',
        ignore_case = true,
        value_name = "PROTOCOLS"
    )]
    pub annotation_protocols: Vec<AnnotationProtocol>,
    /// How many failed hosts may be preserved at once
    #[arg(long, env = "DECANT_MAX_PRESERVED", default_value_t = 3, value_name = "COUNT")]
    pub max_preserved: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum AnnotationProtocol {
    Openshift,
    Deckhouse,
}
