//! `shardvec bench`.
