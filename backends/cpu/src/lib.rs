//! The CPU backend, on blst and rayon. The host links it in as its default, and
//! `backends/cpu/plugin` exports it as a shared library.

mod fixed_base;

use group::Group;
use proofbay_backend_common::{CpuKernels, Curve, Fr, Prover, Term, bucket_bytes, fr};
use proofbay_lanes::Arithmetic;
use proofbay_plugin_api::{
    Backend, Basis, Butterflies, Call, Capabilities, Circuit, CosetKey, DerivedKey, Description,
    Device, Error, ErrorClass, Estimate, FixedBase, Footprint, G1, G2, Key, Loading, OptionSpec,
    Options, Priority, Proof, Result, Scalar, Settings, Witness,
};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::fixed_base::Generator;

const ARITHMETIC: &str = "arithmetic";

/// The CPU backend, opened for proving.
pub struct Cpu {
    pool: ThreadPool,
    /// Critical calls have threads of their own, so they never queue behind a long call's tasks.
    urgent_pool: ThreadPool,
    g1: Generator<G1>,
    g2: Generator<G2>,
}

/// A key that the CPU backend has loaded. Its points stay in the host's buffers.
pub struct CpuKey<'a>(Prover<'a, CpuKernels<'a>>);

impl Cpu {
    fn load<'a>(&self, key: Key<'a>, basis: Basis<'a>) -> CpuKey<'a> {
        // The key may be needed for an urgent proof, so its twiddles are computed on the urgent
        // pool, where they do not queue behind a running call.
        let kernels = || CpuKernels::new(key.points.h.as_slice(), key.circuit.domain_size());
        CpuKey(Prover::new(key, basis, self.urgent_pool.install(kernels)))
    }
}

impl Backend for Cpu {
    type Key<'a> = CpuKey<'a>;
    const TAKES_DERIVED_KEYS: bool = true;
    const TAKES_COSET_KEYS: bool = true;

    fn describe() -> Description {
        let help =
            "How fields compute: ifma, portable, or auto for the fastest that the processor has.";
        let mut choices = vec!["auto", "portable"];
        if Arithmetic::Ifma.is_available() {
            choices.insert(1, "ifma");
        }
        Description {
            name: "cpu".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            capabilities: Capabilities::CANCEL | Capabilities::OVERLAP | Capabilities::TIMINGS,
            max_batch: 16,
            options: vec![OptionSpec::new(ARITHMETIC, "auto", &choices, help)].into(),
        }
    }

    fn devices() -> Result<Vec<Device>> {
        let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        let name = model.map_or("CPU", |(_, name)| name.trim());
        Ok(vec![Device { name: name.into(), uuid: "".into(), driver: "".into(), memory_bytes: 0 }])
    }

    fn open(settings: &Settings<'_>) -> Result<Self> {
        if settings.ordinal != 0 {
            return Err(Error::new(ErrorClass::BAD_INPUT, "the only device is number 0"));
        }
        let arithmetic = arithmetic(&settings.options)?;
        let pool = || {
            let builder = ThreadPoolBuilder::new().num_threads(settings.threads as usize);
            let builder = builder.start_handler(move |_| arithmetic.use_on_this_thread());
            builder.build().map_err(|error| {
                Error::new(ErrorClass::OUT_OF_MEMORY, format_args!("cannot start threads: {error}"))
            })
        };
        Ok(Self {
            pool: pool()?,
            urgent_pool: pool()?,
            g1: Generator::default(),
            g2: Generator::default(),
        })
    }

    fn footprint(&self, circuit: &Circuit<'_>) -> Result<Footprint> {
        Ok(footprint(circuit, self.pool.current_num_threads()))
    }

    fn estimate(circuit: &Circuit<'_>, _: &Options<'_>, _: u64) -> Result<Estimate> {
        Ok(Estimate {
            footprint: footprint(circuit, rayon::current_num_threads()),
            usable_bytes: 0,
        })
    }

    fn load_key<'a>(&'a self, key: Key<'a>) -> Result<CpuKey<'a>> {
        Ok(self.load(key, Basis::Plain))
    }

    fn load_derived_key<'a>(&'a self, derived: DerivedKey<'a>) -> Result<CpuKey<'a>> {
        Ok(self.load(derived.key, Basis::Derived(derived.in_l)))
    }

    fn load_coset_key<'a>(&'a self, coset: CosetKey<'a>, _: &Loading<'_>) -> Result<CpuKey<'a>> {
        Ok(self.load(coset.key, Basis::Coset))
    }

    fn prove(
        &self,
        key: &CpuKey<'_>,
        witnesses: &[Witness<'_>],
        call: &Call<'_>,
    ) -> Result<Vec<Proof>> {
        let pool =
            if call.priority() >= Priority::CRITICAL { &self.urgent_pool } else { &self.pool };
        pool.install(|| witnesses.iter().map(|witness| key.0.prove(witness, call)).collect())
    }

    fn fixed_base(&self) -> Option<&dyn FixedBase> {
        Some(self)
    }

    fn butterflies(&self) -> Option<&dyn Butterflies> {
        Some(self)
    }

    fn butterflies_g2(&self) -> Option<&dyn Butterflies<G2>> {
        Some(self)
    }
}

/// Parses the `arithmetic` option. The option can be missing, because a program that opens this
/// backend directly may pass no options.
fn arithmetic(options: &Options<'_>) -> Result<Arithmetic> {
    if !options.0.iter().any(|setting| setting.name == ARITHMETIC) {
        return Ok(Arithmetic::usual());
    }
    let arithmetic = options.parse(ARITHMETIC, "auto, ifma or portable", |text| {
        match &*text.to_lowercase() {
            "auto" => Some(Arithmetic::usual()),
            "ifma" => Some(Arithmetic::Ifma),
            "portable" => Some(Arithmetic::Portable),
            _ => None,
        }
    })?;
    let message = "this processor has no AVX-512 IFMA; set arithmetic to auto";
    arithmetic
        .is_available()
        .then_some(arithmetic)
        .ok_or(Error::new(ErrorClass::UNSUPPORTED, message))
}

fn footprint(circuit: &Circuit<'_>, threads: usize) -> Footprint {
    // The peak is the twiddles plus the larger of two things: the vectors a, b and c, or the MSM
    // terms of a dense witness, which exist twice while they are collected.
    let n = circuit.domain_size();
    let terms = 2 * size_of::<Term>() * circuit.variables as usize;
    let vectors = size_of::<Scalar>() * n / 2 + terms.max(3 * size_of::<Scalar>() * n);
    let host_bytes = vectors + bucket_bytes(n.max(circuit.variables as usize), threads);
    Footprint { host_bytes: host_bytes as u64, ..Footprint::default() }
}

impl FixedBase for Cpu {
    fn multiply_g1(&self, scalars: &[Scalar], products: &mut [G1]) -> Result<()> {
        self.g1.multiply(&self.pool, scalars, products);
        Ok(())
    }

    fn multiply_g2(&self, scalars: &[Scalar], products: &mut [G2]) -> Result<()> {
        self.g2.multiply(&self.pool, scalars, products);
        Ok(())
    }
}

impl<P: Curve> Butterflies<P> for Cpu {
    fn apply(&self, x: &mut [P], y: &mut [P], twiddles: &[Scalar]) -> Result<()> {
        let butterfly = |(x, y, &twiddle): (&mut P, &mut P, &Scalar)| {
            let mut product = P::Group::identity() + y.to_affine();
            if fr(twiddle) != Fr::from(1) {
                product *= fr(twiddle);
            }
            (*x, *y) =
                (P::from_group(product + x.to_affine()), P::from_group(-product + x.to_affine()));
        };
        self.pool.install(|| (x, y, twiddles).into_par_iter().for_each(butterfly));
        Ok(())
    }
}
