use crate::frame::{Part, Tensor};
use crate::{KeyKind, Keys, Limits, Matrix, Result, ensure};

/// Keys with their vectors: the unit in which files, imports and scans are streamed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Batch {
    pub kind: KeyKind,
    pub keys: Keys,
    pub vectors: Matrix,
}

impl Batch {
    pub fn to_part(&self) -> Part {
        Part::default()
            .with("ids", Tensor::from_keys(&self.keys, self.kind))
            .with("vectors", Tensor::from_matrix(&self.vectors))
    }

    pub fn from_part(part: &Part, limits: &Limits) -> Result<Self> {
        let ids = part.tensor("ids")?;
        limits.check_ids(ids.len())?;
        let (kind, keys) = ids.to_keys("ids")?;
        let vectors = part.tensor("vectors")?.to_matrix("vectors")?;
        ensure!(
            vectors.rows() == keys.len(),
            BadRequest,
            "`vectors` has {} rows; expected {}, one for each id",
            vectors.rows(),
            keys.len()
        );
        Ok(Self { kind, keys, vectors })
    }
}
