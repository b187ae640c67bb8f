//! Helpers that compile circuits with circom, make keys in a snarkjs ceremony, and have snarkjs verify
//! proofs.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;

use proofbay_circom::{Sample, SampleShape};

use crate::sandbox::{PROOFBAY, SHARED, Sandbox, find_tool, say_skipped, text};

/// A circuit whose inputs are a 2 × 2 array, and a secret that must not be 13.
pub(crate) const ARRAYS: &str = "
    template Main() {
        signal input grid[2][2], secret;
        signal output products[2], total;
        assert(secret != 13);
        for (var i = 0; i < 2; i++) products[i] <== grid[i][0] * grid[i][1];
        total <== (products[0] - 3 * products[1]) * secret;
    }
    component main {public [grid]} = Main();";

pub(crate) const ARRAYS_INPUT: &str =
    r#"{"grid": [[-2, "3"], ["0x10", "-1"]], "secret": "987654321987"}"#;

pub(crate) const SAMPLE: Sample = Sample { shape: SampleShape::Bits, log_rows: 8 };

impl Sandbox {
    /// A sandbox with `c.r1cs`, `c_js/c.wasm` and `input.json`, or `None` if a tool is missing.
    pub(crate) fn with_circuit(source: &str, flags: &str, input: &str) -> Option<Self> {
        find_tool("circom2").and(find_tool("snarkjs"))?;
        let is_built = Path::new(PROOFBAY).with_file_name("proofbay-witness").is_file();
        if !is_built && std::env::var_os("PROOFBAY_WITNESS").is_none() {
            assert!(
                std::env::var_os("PROOFBAY_REQUIRE_TOOLS").is_none(),
                "run scripts/build-witness"
            );
            say_skipped("proofbay-witness is not built");
            return None;
        }
        let sandbox = Self::with_keys("");
        fs::write(sandbox.path("c.circom"), format!("pragma circom 2.1.0;{source}")).unwrap();
        fs::write(sandbox.path("input.json"), input).unwrap();
        sandbox.tool("circom2", &format!("c.circom --r1cs --wasm --sym {flags}"));
        Some(sandbox)
    }

    /// Adds `NAME.r1cs`, a development key `NAME.zkey` with its verification key `NAME.json`, and the
    /// witnesses `NAME.wtns` and `NAME-false.wtns`. Making them needs neither circom nor snarkjs.
    pub(crate) fn add_sample(&self, name: &str) {
        SAMPLE.write_r1cs(fs::File::create(self.path(format!("{name}.r1cs"))).unwrap()).unwrap();
        self.succeeds(&format!(
            "circom setup {name}.r1cs {name}.zkey --development --verification-key {name}.json"
        ));
        let mut witness = SAMPLE.witness(1);
        fs::write(self.path(format!("{name}.wtns")), &witness).unwrap();
        // The last wire is the bit that constraint 252 defines, so flipping it breaks that constraint.
        let last = witness.len() - 32;
        witness[last] ^= 1;
        fs::write(self.path(format!("{name}-false.wtns")), witness).unwrap();
    }

    /// Runs a ceremony for `c.r1cs`. It makes `first.zkey` from powers of tau, adds a contribution with
    /// snarkjs to get `c.zkey`, and exports the verification key as `key.json`.
    ///
    /// Asserts that proofbay's prepared powers and `first.zkey` are byte for byte the same as snarkjs's.
    /// Returns the path of the prepared `.ptau`, which has 2^4 powers.
    pub(crate) fn hold_ceremony(&self) -> String {
        static POWERS: OnceLock<()> = OnceLock::new();
        let powers = SHARED.join("powers.ptau").display().to_string();
        POWERS.get_or_init(|| {
            self.tool("snarkjs", "powersoftau new bls12381 4 0.ptau");
            self.tool("snarkjs", "powersoftau contribute 0.ptau 1.ptau -e=entropy");
            self.tool("snarkjs", &format!("powersoftau prepare phase2 1.ptau {powers}"));
            self.succeeds("circom prepare-powers 1.ptau 2.ptau");
            self.assert_same("2.ptau", &powers);
        });
        self.tool("snarkjs", &format!("groth16 setup c.r1cs {powers} theirs.zkey"));
        self.succeeds(&format!("circom setup c.r1cs {powers} first.zkey"));
        self.assert_same("first.zkey", "theirs.zkey");
        self.tool("snarkjs", "zkey contribute first.zkey c.zkey -e=entropy");
        self.tool("snarkjs", "zkey export verificationkey c.zkey key.json");
        powers
    }

    #[track_caller]
    pub(crate) fn assert_same(&self, ours: &str, theirs: &str) {
        let [ours, theirs] = [ours, theirs].map(|name| fs::read(self.path(name)).unwrap());
        let difference = ours.iter().zip(&theirs).position(|(ours, theirs)| ours != theirs);
        assert_eq!((ours.len(), difference), (theirs.len(), None));
    }

    #[track_caller]
    pub(crate) fn tool(&self, name: &str, arguments: &str) {
        let output = self.command(name, arguments).output().unwrap();
        assert!(output.status.success(), "{name} {arguments}: {output:?}");
    }

    /// Whether snarkjs accepts `proof.json` for `public.json`.
    pub(crate) fn snarkjs_accepts(&self, key: &str) -> bool {
        let output = self
            .command("snarkjs", &format!("groth16 verify {key} public.json proof.json"))
            .output()
            .unwrap();
        let said = if output.status.success() { "OK!" } else { "Invalid proof" };
        assert!(text(&output.stdout).contains(said), "{output:?}");
        output.status.success()
    }
}
