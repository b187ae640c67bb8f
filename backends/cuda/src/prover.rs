//! One proof, phase by phase, and the working memory that it takes.

use blstrs::{G1Projective, G2Projective};
use bytemuck::Pod;
use proofbay_backend_common::{assemble, witness_sum};
use proofbay_plugin_api::{Call, Circuit, G1, G2, Proof, Result, Scalar, Witness};

use crate::arena::Arena;
use crate::driver::Span;
use crate::key::{Parts, ResidentKey};
use crate::lane::Lane;
use crate::msm::{Msm, Uploaded};
use crate::options::{Options, Place};
use crate::{Cuda, kernels, msm};

pub(crate) fn prove(
    cuda: &Cuda,
    lane: &mut Lane,
    key: &ResidentKey<'_>,
    witness: &Witness<'_>,
    call: &Call<'_>,
) -> Result<Proof> {
    let (circuit, points) = (&key.host.circuit, &key.host.points);
    let b_on_host = || {
        cuda.b_pool.install(|| witness_sum(&points.b, |i| circuit.in_b.position(i), witness, call))
    };
    std::thread::scope(|scope| {
        let beside = (cuda.options.b_g2 == Place::Cpu).then(|| scope.spawn(b_on_host));
        let (a, b, c) = on_card(cuda, lane, circuit, &key.parts, witness, call)?;
        let b = match (b, beside) {
            (Some(b), _) => b,
            (None, Some(beside)) => call.phase("msm_b", || {
                beside.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })?,
            (None, None) => call.phase("msm_b", b_on_host)?,
        };
        Ok(assemble(points, a, b, c))
    })
}

/// The sums over the A query, the B query if it is on the card, and the H and L queries.
fn on_card(
    cuda: &Cuda,
    lane: &mut Lane,
    circuit: &Circuit<'_>,
    parts: &Parts,
    witness: &Witness<'_>,
    call: &Call<'_>,
) -> Result<(G1Projective, Option<G2Projective>, G1Projective)> {
    let mut arena = lane.arena();
    let witness = call.phase("upload", || upload(cuda, lane, &mut arena, witness))?;
    let (stream, n) = (&lane.stream, circuit.domain_size());
    let [h_msm, l_msm, a_msm, b_msm] =
        cuda.options.windows.map(|window| Msm { stream, call, window, chunk: cuda.options.chunk });

    let h = {
        let mut arena = arena.scope();
        let quotient = arena.take(n)?;
        {
            let mut arena = arena.scope();
            let products = [quotient, arena.take(n)?, arena.take(n)?];
            call.phase("matrices", || {
                parts
                    .matrices
                    .evaluate(stream, circuit, witness.device, products)
                    .and_then(|()| stream.wait())
            })?;
            call.phase("ntt", || {
                parts.transforms.quotient(stream, products).and_then(|()| stream.wait())
            })?;
        }
        call.phase("msm_h", || h_msm.quotient_sum(arena.scope(), parts.h, quotient))?
    };
    let l = l_msm.witness_sum(["ones_l", "msm_l"], &arena, &parts.l, &witness)?;
    let a = a_msm.witness_sum(["ones_a", "msm_a"], &arena, &parts.a, &witness)?;
    let b = parts
        .b
        .as_ref()
        .map(|query| b_msm.witness_sum(["ones_b", "msm_b"], &arena, query, &witness))
        .transpose()?;
    Ok((a, b, h + l))
}

fn upload<'a>(
    cuda: &Cuda,
    lane: &mut Lane,
    arena: &mut Arena,
    host: &Witness<'a>,
) -> Result<Uploaded<'a>> {
    fn copy<T: Pod>(
        cuda: &Cuda,
        lane: &mut Lane,
        arena: &mut Arena,
        data: &[T],
    ) -> Result<Span<T>> {
        let span = arena.take(data.len())?;
        lane.upload(&cuda.pool, span, data).map(|()| span)
    }
    let wide = kernels::VariableSet {
        words: copy(cuda, lane, arena, &host.wide.words)?.ptr,
        ranks: copy(cuda, lane, arena, &host.wide.ranks)?.ptr,
    };
    let device = kernels::Witness {
        ones: copy(cuda, lane, arena, &host.ones)?.ptr,
        wide,
        values: copy(cuda, lane, arena, &host.values)?.ptr,
    };
    Ok(Uploaded { host: *host, device })
}

/// The working memory for any witness of `circuit`: that of a dense one, beside its largest phase.
pub(crate) fn workspace_bytes(circuit: &Circuit<'_>, options: &Options) -> usize {
    let (n, variables) = (circuit.domain_size(), circuit.variables as usize);
    let bytes = |count: usize, size: usize| Arena::measure(|arena| arena.take::<u8>(count * size));
    let witness =
        bytes(variables, size_of::<Scalar>()) + 3 * bytes(variables.div_ceil(64), size_of::<u64>());
    let column = bytes(n, size_of::<Scalar>());
    let [h, l, a, b] = options.windows;
    let phases = [
        3 * column,
        column + msm::workspace_bytes::<G1>(n, n, h, options.chunk),
        msm::workspace_bytes::<G1>(variables, variables, l, options.chunk),
        msm::workspace_bytes::<G1>(variables, circuit.in_a.count(), a, options.chunk),
        if options.b_g2 == Place::Gpu {
            msm::workspace_bytes::<G2>(variables, circuit.in_b.count(), b, options.chunk)
        } else {
            0
        },
    ];
    witness + phases.into_iter().max().unwrap_or(0)
}
