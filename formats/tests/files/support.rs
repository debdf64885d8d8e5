use clap::Parser;
use shardvec_formats::{ReadOptions, Skipped, open};
use shardvec_protocol::{FloatType, KeyKind};
use tempfile::TempDir;

/// The table in most fixtures.
pub const VECTORS: [[f32; 3]; 4] =
    [[0.5, -1.25, 2.0], [3.0, 0.125, -4.5], [0.0, 6.5, 0.75], [-8.0, 0.25, 10.0]];
pub const IDS: [&str; 4] = ["7", "-1", "9007199254740993", "42"];
pub const WORDS: [&str; 4] = ["king", "007", "naïve", "東京"];
pub const ROW_NUMBERS: [&str; 4] = ["0", "1", "2", "3"];

pub fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/written/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub fn fixture_bytes(name: &str) -> Vec<u8> {
    std::fs::read(fixture(name)).unwrap()
}

/// Options from flags, as the command takes them.
pub fn options(flags: &str) -> ReadOptions {
    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct Flags {
        #[command(flatten)]
        options: ReadOptions,
    }
    Flags::try_parse_from(flags.split_whitespace()).unwrap().options
}

#[derive(Debug, Default)]
pub struct Table {
    pub kind: KeyKind,
    pub dtype: FloatType,
    pub dim: usize,
    pub keys: Vec<String>,
    pub vectors: Vec<Vec<f32>>,
    pub skipped: Skipped,
    pub notes: String,
}

/// What came of reading a path.
#[must_use]
pub struct Read {
    path: String,
    outcome: Result<Table, String>,
}

pub fn read_with(path: &str, options: &ReadOptions) -> Read {
    let table = || -> shardvec_formats::Result<Table> {
        let mut reader = open(path, options)?;
        let batches = reader.by_ref().collect::<Result<Vec<_>, _>>()?;
        let (kind, dtype, dim) = (batches[0].kind, batches[0].vectors.dtype(), reader.dim());
        let (skipped, notes) = (reader.skipped().clone(), reader.notes().join("\n"));
        let mut table = Table { kind, dtype, dim, skipped, notes, ..Table::default() };
        for batch in batches {
            assert_eq!(
                (batch.kind, batch.vectors.dtype(), batch.vectors.dim()),
                (kind, dtype, dim)
            );
            assert_eq!(batch.keys.len(), batch.vectors.rows());
            table.keys.extend((0..batch.keys.len()).map(|at| match batch.keys.key(at, kind) {
                shardvec_protocol::Key::Text(text) => text,
                id => id.to_string(),
            }));
            table.vectors.extend(batch.vectors.to_f32().chunks(dim).map(<[f32]>::to_vec));
        }
        Ok(table)
    };
    Read { path: path.to_owned(), outcome: table().map_err(|error| error.to_string()) }
}

pub fn read_path(path: &str, flags: &str) -> Read {
    read_with(path, &options(flags))
}

pub fn read_fixture(name: &str, flags: &str) -> Read {
    read_path(&fixture(name), flags)
}

/// Reads these bytes as a file of this name.
pub fn read(name: &str, bytes: impl AsRef<[u8]>, flags: &str) -> Read {
    let outcome = read_path(&Folder::new().put(name, &bytes), flags).outcome;
    let start = &bytes.as_ref()[..bytes.as_ref().len().min(200)];
    Read { path: format!("{name} \"{}\"", start.escape_ascii()), outcome }
}

impl Read {
    pub fn is_error(&self) -> bool {
        self.outcome.is_err()
    }

    #[track_caller]
    pub fn table(self) -> Table {
        match self.outcome {
            Ok(table) => table,
            Err(error) => panic!("{}: {error}", self.path),
        }
    }

    #[track_caller]
    pub fn gives<const DIM: usize>(self, keys: &[&str], vectors: &[[f32; DIM]]) -> Table {
        let (path, table) = (self.path.clone(), self.table());
        assert_eq!(table.keys, keys, "{path}");
        assert_eq!(table.vectors, vectors, "{path}");
        table
    }

    /// The message must hold every one of `parts`.
    #[track_caller]
    pub fn fails(self, parts: &[&str]) {
        match self.outcome {
            Ok(table) => panic!("{} was read as {table:?}", self.path),
            Err(error) => {
                assert!(parts.iter().all(|part| error.contains(part)), "{}: {error}", self.path)
            }
        }
    }
}

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    pub fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
        self.path(name)
    }

    pub fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.path()).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }
}

/// A .npy file with any header, which numpy would not write.
pub fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}
