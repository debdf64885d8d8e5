//! `shardvec import` and `shardvec export`.
