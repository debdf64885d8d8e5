//! Pooling on the client: what a Redis user must do, and what a shardvec reply is held to.

use shardvec_protocol::Pool;

/// Pools the vectors that `read` gives for the items of a bag, which is never empty.
/// `scratch` is as long as `out`.
#[inline(always)]
pub fn pool_bag<T: Copy>(
    pool: Pool,
    bag: &[T],
    out: &mut [f32],
    scratch: &mut [f32],
    read: impl Fn(T, &mut [f32]),
) {
    let bag = match pool {
        Pool::First => &bag[..1],
        Pool::Last => &bag[bag.len() - 1..],
        _ => bag,
    };
    read(bag[0], out);
    for &item in &bag[1..] {
        read(item, scratch);
        let pairs = out.iter_mut().zip(&*scratch);
        match pool {
            Pool::Max => pairs.for_each(|(out, value)| *out = out.max(*value)),
            _ => pairs.for_each(|(out, value)| *out += value),
        }
    }
    if matches!(pool, Pool::Mean | Pool::Sqrtn) {
        let divisor = divisor(pool, bag.len());
        out.iter_mut().for_each(|out| *out /= divisor);
    }
}

/// The most that pooling `count` vectors magnifies their values, and so their errors.
pub fn gain(pool: Pool, count: usize) -> f32 {
    count as f32 / divisor(pool, count)
}

fn divisor(pool: Pool, count: usize) -> f32 {
    match pool {
        Pool::Sum => 1.0,
        Pool::Sqrtn => (count as f32).sqrt(),
        Pool::Mean | Pool::Max | Pool::First | Pool::Last => count as f32,
    }
}
