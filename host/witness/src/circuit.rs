//! A circuit's wasm: checking it, and computing a witness with the functions that it exports.

use std::path::Path;

use wasmtime::{Config, Engine, InstancePre, Memory, Store, TypedFunc, WasmParams, WasmResults};

use crate::cache;
use crate::runtime::{self, Failure, State};

/// The order r of BLS12-381's groups, in little-endian bytes.
pub(crate) const PRIME: [u8; 32] =
    little_endian(0x73eda753299d7d483339d80809a1d805, 0x53bda402fffe5bfeffffffff00000001);
/// The order of BN254's groups. BN254 is circom's default curve.
const BN254_PRIME: [u8; 32] =
    little_endian(0x30644e72e131a029b85045b68181585d, 0x2833e84879b9709143e1f593f0000001);

/// In the wasm's memory, the table of inputs begins this many bytes after the start of the shared value,
/// which is the buffer through which the wasm exchanges values with its host.
const INPUT_TABLE_OFFSET: usize = 40;

/// The values of one input, and the 64-bit FNV-1a hash of its name.
pub(crate) struct Input<'a> {
    pub(crate) hash: u64,
    pub(crate) values: &'a [[u8; 32]],
}

/// A compiled circuit on BLS12-381.
pub(crate) struct Circuit {
    linked: InstancePre<State>,
    memory_limit: usize,
    pub(crate) wires: u32,
    /// For each input: the u64 hash of its name, its u32 first signal and its u32 size.
    pub(crate) input_table: Vec<[u8; 16]>,
    /// What was wrong with the cache, if anything.
    pub(crate) warning: Option<String>,
}

impl Circuit {
    pub(crate) fn load(
        wasm: &[u8],
        memory_limit: usize,
        cache_folder: Option<&Path>,
    ) -> Result<Self, Failure> {
        if !wasm.starts_with(b"\0asm") {
            return Err(Failure::Unusable(
                "it is not WebAssembly; give the file NAME_js/NAME.wasm that `circom --wasm` writes"
                    .into(),
            ));
        }
        // The stack is as large as Node.js's, where circuits are usually run.
        let engine = Engine::new(Config::new().max_wasm_stack(1 << 20))?;
        let (module, warning) = cache::compile(&engine, wasm, cache_folder).map_err(|error| {
            let cause = error.root_cause();
            Failure::Unusable(format!("it is damaged or cut short: {cause}"))
        })?;
        let linked = runtime::linker(&engine)?.instantiate_pre(&module).map_err(not_circom)?;

        let mut instance = Instance::new(&linked, memory_limit)?;
        instance.check_prime()?;
        let wires = instance.call::<_, u32>("getWitnessSize", ())?;
        if 32 * wires as usize > instance.memory.data_size(&instance.store) {
            return Err(not_circom("it has more wires than its memory can hold"));
        }
        let input_table = instance.input_table()?;
        Ok(Self { linked, memory_limit, wires, input_table, warning })
    }

    /// Runs the circuit in a new instance, so that nothing is left from an earlier witness. `inputs` must
    /// give every input signal exactly once, because the wasm starts computing when its last input signal is
    /// set.
    pub(crate) fn compute(&self, inputs: &[Input<'_>]) -> Result<Witness, Failure> {
        let mut instance = Instance::new(&self.linked, self.memory_limit)?;
        instance.call::<u32, ()>("init", 0)?;
        let set_signal = instance.function::<(u32, u32, u32), ()>("setInputSignal")?;
        for Input { hash, values } in inputs {
            for (index, value) in (0..).zip(*values) {
                instance.shared_value().copy_from_slice(value);
                set_signal.call(&mut instance.store, ((hash >> 32) as u32, *hash as u32, index))?;
            }
        }
        let get_wire = instance.function("getWitness")?;
        Ok(Witness { instance, get_wire, wires: self.wires })
    }
}

/// An instance that has computed all its signals.
pub(crate) struct Witness {
    instance: Instance,
    get_wire: TypedFunc<u32, ()>,
    pub(crate) wires: u32,
}

impl Witness {
    /// The wire's value, in 32 little-endian bytes and not in Montgomery form.
    pub(crate) fn value(&mut self, wire: u32) -> Result<&[u8], Failure> {
        self.get_wire.call(&mut self.instance.store, wire)?;
        Ok(self.instance.shared_value())
    }
}

struct Instance {
    store: Store<State>,
    exports: wasmtime::Instance,
    memory: Memory,
    /// The address of the shared value: the 32 bytes through which the wasm receives and returns field
    /// elements.
    shared_start: usize,
}

impl Instance {
    fn new(linked: &InstancePre<State>, memory_limit: usize) -> Result<Self, Failure> {
        let mut store = runtime::new_store(linked.module().engine(), memory_limit);
        let exports = linked.instantiate(&mut store)?;
        let memory = exports.get_memory(&mut store, "memory");
        let memory = memory.ok_or_else(|| not_circom("it exports no memory"))?;
        let mut instance = Self { store, exports, memory, shared_start: 0 };
        instance.shared_start = instance.call::<_, u32>("getSharedRWMemoryStart", ())? as usize;
        if instance.shared_start + INPUT_TABLE_OFFSET > memory.data_size(&instance.store) {
            return Err(not_circom("its shared value lies outside its memory"));
        }
        Ok(instance)
    }

    fn function<P: WasmParams, R: WasmResults>(
        &mut self,
        name: &str,
    ) -> Result<TypedFunc<P, R>, Failure> {
        self.exports.get_typed_func(&mut self.store, name).map_err(not_circom)
    }

    fn call<P: WasmParams, R: WasmResults>(&mut self, name: &str, with: P) -> Result<R, Failure> {
        Ok(self.function(name)?.call(&mut self.store, with)?)
    }

    /// The shared value, in the wasm's memory. Accessing it directly saves the eight calls into the wasm that
    /// would move a value limb by limb.
    fn shared_value(&mut self) -> &mut [u8] {
        &mut self.memory.data_mut(&mut self.store)[self.shared_start..self.shared_start + 32]
    }

    fn check_prime(&mut self) -> Result<(), Failure> {
        let limbs = self.call::<_, u32>("getFieldNumLen32", ())?;
        self.call::<_, ()>("getRawPrime", ())?;
        let curve = match &*self.shared_value() {
            prime if limbs == 8 && prime == PRIME => return Ok(()),
            prime if limbs == 8 && prime == BN254_PRIME => "BN254, which circom calls bn128",
            _ => "another field",
        };
        Err(Failure::Unusable(format!(
            "it was compiled for {curve}, and proofbay proves only on BLS12-381; \
             compile the circuit with `--prime bls12381`"
        )))
    }

    /// Reads the hash table of inputs from the wasm's memory. No exported function lists the inputs, and
    /// proofbay needs the list to say which input is missing.
    fn input_table(&mut self) -> Result<Vec<[u8; 16]>, Failure> {
        let signals = self.call::<_, u32>("getInputSize", ())?;
        if signals == 0 {
            return Ok(Vec::new());
        }
        // `init` stores the count of input signals right after the table. Read as an entry, that count has a
        // first signal of 0, which no input has, so it marks the table's end.
        self.call::<u32, ()>("init", 0)?;
        let field = |entry: &[u8; 16], index: usize| {
            u64::from(u32::from_le_bytes(entry.as_chunks().0[index]))
        };
        let memory = &self.memory.data(&self.store)[self.shared_start + INPUT_TABLE_OFFSET..];
        let entries = memory.as_chunks().0.iter().copied().filter(|entry| *entry != [0; 16]);
        let table: Vec<_> = entries.take_while(|entry| field(entry, 2) != 0).collect();

        let start = table.iter().map(|entry| field(entry, 2)).min().unwrap_or(0);
        let end = table.iter().map(|entry| field(entry, 2) + field(entry, 3)).max().unwrap_or(0);
        if end - start != u64::from(signals) {
            return Err(not_circom("its table of inputs has an unknown layout"));
        }
        Ok(table)
    }
}

fn not_circom(cause: impl std::fmt::Display) -> Failure {
    Failure::Unusable(format!("it is WebAssembly, but not from circom 2.0 to 2.2: {cause}"))
}

const fn little_endian(high: u128, low: u128) -> [u8; 32] {
    let mut bytes = [0; 32];
    let halves = bytes.split_at_mut(16);
    halves.0.copy_from_slice(&low.to_le_bytes());
    halves.1.copy_from_slice(&high.to_le_bytes());
    bytes
}
