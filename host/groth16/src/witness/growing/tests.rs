use super::super::tests::random_writes;
use super::*;

/// A witness of random blocks, as the simple writer makes it, and begun in the memory of `reusable`.
fn begin(
    seed: u64,
    blocks: usize,
    reusable: Option<PackedWitness>,
) -> (
    PackedWitness,
    BegunWitness,
    impl Fn(usize, &mut WitnessWriter) -> Result<(), WitnessError> + use<>,
) {
    let fill = move |block: usize, writer: &mut WitnessWriter| {
        random_writes(writer, !(seed / 2), seed << 8 | block as u64);
        Ok(())
    };
    let [mut prefix, mut first] = [(); 2].map(|()| WitnessWriter::default());
    random_writes(&mut prefix, seed / 2, seed);
    fill(0, &mut first).unwrap();
    let simple = PackedWitness::from_writers(&prefix, blocks, fill, None).unwrap();
    let inputs = simple.public_inputs();
    let begun = BegunWitness::new(&prefix, blocks, first.shape().into(), &inputs, reusable);
    (simple, begun.unwrap(), fill)
}

#[test]
fn every_published_value_is_final_and_the_whole_equals_the_simple_witness() {
    let mut reusable = None;
    for seed in 0..400 {
        // Two witnesses in a row have one shape, so the second reuses the first's memory.
        let (simple, begun, fill) = begin(seed, (seed / 2 % 9) as usize, reusable.take());
        assert!(seed % 2 == 0 || !begun.is_fresh);
        let (expected, partial) = (simple.view(), begun.partial());
        assert_eq!(partial.wide().words, expected.wide.words);
        assert_eq!(partial.wide().ranks, expected.wide.ranks);
        let checked = |block, writer: &mut WitnessWriter| {
            let Written::Values(values) = partial.written() else { panic!("it is being written") };
            assert!(expected.values.starts_with(values), "seed {seed}");
            fill(block, writer)
        };
        let finished = begun.finish(&checked).unwrap();
        assert_eq!(finished.first_difference(&simple), None, "seed {seed}");
        assert!(matches!(partial.written(), Written::Whole(_)));
        reusable = Some(finished);
    }
}

#[test]
fn values_are_published_block_by_block() {
    let (simple, begun, fill) = begin(2, 5, None);
    let (partial, each) = (begun.partial(), begun.shape.size.values);
    assert!(each > 0);
    let checked = |block, writer: &mut WitnessWriter| {
        let Written::Values(values) = partial.written() else { panic!("it is being written") };
        assert_eq!(simple.view().values.len() - values.len(), (5 - block) * each);
        fill(block, writer)
    };
    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    one_thread.install(|| begun.finish(&checked)).unwrap();
}

#[test]
fn a_block_that_fails_or_departs_from_the_layout_abandons_the_witness() {
    let block = |writer: &mut WitnessWriter, input: u64, is_bit_first: bool| {
        writer.input(input.into());
        let values = if is_bit_first { [1, 9] } else { [9, 1] };
        values.into_iter().for_each(|value| writer.value(Fr::from(value)));
    };
    let mut first = WitnessWriter::default();
    block(&mut first, 7, true);
    let begin = |inputs: &[u64]| {
        let inputs = Vec::from_iter(inputs.iter().map(|&input| Fr::from(input)));
        BegunWitness::new(&WitnessWriter::default(), 2, first.shape().into(), &inputs, None)
    };
    assert!(begin(&[7]).is_err());

    for (input, is_bit_first, problem) in
        [(8, true, "other public inputs"), (7, false, "other variables"), (0, true, "damaged")]
    {
        let begun = begin(&[7, 7]).unwrap();
        let partial = begun.partial();
        let fill = |number, writer: &mut WitnessWriter| {
            match number {
                0 => block(writer, 7, true),
                _ if input == 0 => return Err(WitnessError::Refused("damaged".into())),
                _ => block(writer, input, is_bit_first),
            }
            Ok(())
        };
        assert!(begun.finish(&fill).err().unwrap().to_string().contains(problem));
        assert!(matches!(partial.written(), Written::Abandoned));
    }
}
