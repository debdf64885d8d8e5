use crate::support::*;

const ROUNDS: usize = 20;

#[test]
fn a_damaged_file_is_an_error_or_a_table_and_never_a_panic() {
    let names = [
        "fortran.npy",
        "words-packed.npz",
        "ids.safetensors",
        "excel.csv",
        "arrays.csv",
        "default-header.csv",
        "words.jsonl",
        "word2vec.txt",
        "word2vec.bin",
        "glove.txt",
    ];
    let replacements = b"\0\x01\x02\x7f\xff\n\",; 09[";
    let (folder, mut state, mut refused) = (Folder::new(), 1u64, 0);
    let mut random = |below: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % below
    };
    for name in names {
        for _ in 0..ROUNDS {
            let mut bytes = fixture_bytes(name);
            for _ in 0..=random(3) {
                let at = random(bytes.len());
                bytes[at] = replacements[random(replacements.len())];
            }
            let flags = ["", "--skip-bad-rows"][random(2)];
            refused += usize::from(read_path(&folder.put(name, bytes), flags).is_error());
        }
    }
    assert!(refused > names.len() * ROUNDS / 4, "{refused}");
}
