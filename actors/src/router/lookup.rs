use std::sync::Arc;

use rayon::prelude::*;
use shardvec_protocol::{Lookup, LookupReply, Result};
use shardvec_table::Parallel;

use super::in_feature;
use crate::view::View;
use crate::{Node, Permit};

impl Node {
    /// Answers lookups from one view, reading the shards on the caller's thread unless there is
    /// enough to share out. `value_bytes` is what a value takes in the reply, if not its own size.
    ///
    /// Safe to cancel.
    pub async fn lookup(
        &self,
        requests: Vec<Lookup>,
        value_bytes: Option<usize>,
        permit: &mut Permit,
    ) -> Result<Vec<LookupReply>> {
        let view = self.view.load();
        let (mut reply_bytes, mut work_bytes) = (0, 0);
        for (at, request) in requests.iter().enumerate() {
            let version =
                in_feature(at, requests.len(), view.resolve(&request.table, request.version))?;
            let value_bytes = value_bytes.unwrap_or(request.dtype.size());
            reply_bytes += request.reply_rows() * version.spec.dim * value_bytes;
            work_bytes += request.ids.len().max(request.reply_rows()) * (version.spec.dim * 4 + 64);
        }
        self.limits().check_reply_bytes(reply_bytes)?;
        permit.hold(reply_bytes)?;

        let features = requests.len();
        if !Self::is_large(work_bytes) {
            let answer =
                |(at, request)| in_feature(at, features, answer(&view, request, Parallel::No));
            return requests.into_iter().enumerate().map(answer).collect();
        }
        let view: Arc<View> = arc_swap::Guard::into_inner(view);
        let answer =
            move |(at, request)| in_feature(at, features, answer(&view, request, Parallel::Yes));
        let answer_all =
            move || requests.into_par_iter().enumerate().map(answer).collect::<Vec<_>>();
        self.compute(work_bytes, answer_all).await.into_iter().collect()
    }
}

fn answer(view: &View, request: Lookup, parallel: Parallel) -> Result<LookupReply> {
    let version = view.resolve(&request.table, request.version)?;
    shardvec_table::lookup(&version.table, &version.spec, version.id.version, request, parallel)
}
