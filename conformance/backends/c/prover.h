/* A whole prover for plain and coset keys, written from only the C example's kernels and the comments in proofbay.h. */

static blst_fr fr_of(uint64_t number) {
    blst_fr x;
    blst_fr_from_uint64(&x, (const uint64_t[4]){number});
    return x;
}

static blst_fr inverse_of(blst_fr x) {
    blst_fr_inverse(&x, &x);
    return x;
}

/* Returns 7^((r - 1) / order). `order` must be a power of two. */
static blst_fr root_of_unity(size_t order) {
    static const uint64_t r_minus_one[4] = {0xffffffff00000000, 0x53bda402fffe5bfe, 0x3339d80809a1d805, 0x73eda753299d7d48};
    const blst_fr seven = fr_of(7);
    blst_fr root = fr_of(1);
    for (int bit = 255; bit >= __builtin_ctzll(order); bit--) {
        blst_fr_sqr(&root, &root);
        if (r_minus_one[bit / 64] >> bit % 64 & 1) blst_fr_mul(&root, &root, &seven);
    }
    return root;
}

static bool is_member(const proofbay_variable_set *set, size_t i) { return set->words.data[i / 64] >> i % 64 & 1; }

static blst_fr value_of(const proofbay_witness *z, size_t i) {
    if (!is_member(&z->wide, i)) return fr_of(z->ones.data[i / 64] >> i % 64 & 1);
    const uint64_t before = z->wide.words.data[i / 64] & ((UINT64_C(1) << i % 64) - 1);
    return ((const blst_fr *)z->values.data)[z->wide.ranks.data[i / 64] + __builtin_popcountll(before)];
}

static void evaluate(const proofbay_circuit *circuit, int matrix, const proofbay_witness *z, blst_fr *rows) {
    for (size_t i = 0; i < circuit->instances.len; i++) {
        const proofbay_instance *at = &circuit->instances.data[i];
        const proofbay_template *shape = &circuit->templates.data[at->template_index];
        for (uint32_t row = 0; row < shape->rows; row++) {
            const uint32_t *ends = &circuit->offsets.data[3 * (size_t)(shape->first_stored_row + row) + matrix];
            for (const proofbay_term *term = circuit->terms.data + ends[0]; term < circuit->terms.data + ends[1]; term++) {
                const uint32_t own = term->column - shape->imports;
                blst_fr value = value_of(z, term->column < shape->imports ? circuit->imports.data[at->first_import + term->column]
                                            : own < shape->inputs         ? at->first_input + own
                                                                          : at->first_private + own - shape->inputs);
                blst_fr_mul(&value, &value, (const blst_fr *)&circuit->coefficients.data[term->coefficient]);
                blst_fr_add(&rows[at->first_row + row], &rows[at->first_row + row], &value);
            }
        }
    }
}

/* Turns a polynomial's values into its coefficients, in place, and multiplies coefficient j by ratio^j. */
static void interpolate(blst_fr *x, size_t n, blst_fr ratio, const proofbay_call *call, proofbay_error *error) {
    ntt(NULL, (proofbay_scalar *)x, __builtin_ctzll(n), call, error);
    for (size_t j = 1; j < n - j; j++) {
        const blst_fr other = x[n - j];
        x[n - j] = x[j];
        x[j] = other;
    }
    blst_fr factor = inverse_of(fr_of(n));
    for (size_t j = 0; j < n; j++, blst_fr_mul(&factor, &factor, &ratio)) blst_fr_mul(&x[j], &x[j], &factor);
}

/* Writes to `out` the values of the variables in `set`, or of all private variables if `set` is null. */
static void select_values(const proofbay_circuit *circuit, const proofbay_variable_set *set, const proofbay_witness *z,
                          proofbay_integer *out) {
    for (size_t i = 0; i < circuit->variables; i++) {
        const blst_fr value = value_of(z, i);
        if (set ? is_member(set, i) : i >= circuit->inputs) blst_uint64_from_fr(out++->words, &value);
    }
}

static void add_g1(proofbay_g1 *sum, const proofbay_g1 *point) {
    blst_p1 total;
    blst_p1_from_affine(&total, (const blst_p1_affine *)sum);
    blst_p1_add_or_double_affine(&total, &total, (const blst_p1_affine *)point);
    blst_p1_to_affine((blst_p1_affine *)sum, &total);
}

static void prove_one(const proofbay_key *key, const proofbay_witness *z, const proofbay_call *call, size_t n,
                      blst_fr *rows, proofbay_integer *scalars, proofbay_proof *proof, proofbay_error *error) {
    const proofbay_points *points = &key->points;
    const bool is_coset = points->h.len == n;
    const blst_fr g = is_coset ? root_of_unity(2 * n) : fr_of(7), one = fr_of(1);
    blst_fr *a = rows, *b = a + n, *c = b + n, weight = g;
    memset(rows, 0, 3 * n * sizeof *rows);
    for (int matrix = 0; matrix < 3; matrix++) evaluate(&key->circuit, matrix, z, rows + matrix * n);
    for (size_t i = 0; is_coset && i < n; i++) blst_fr_mul(&c[i], &a[i], &b[i]);
    for (int matrix = 0; matrix < 3; matrix++) {
        interpolate(rows + matrix * n, n, g, call, error);
        ntt(NULL, (proofbay_scalar *)(rows + matrix * n), __builtin_ctzll(n), call, error);
    }
    for (size_t power = 1; power < n; power *= 2) blst_fr_sqr(&weight, &weight);
    blst_fr_sub(&weight, &weight, &one);
    weight = is_coset ? one : inverse_of(weight);
    for (size_t i = 0; i < n; i++) {
        blst_fr_mul(&a[i], &a[i], &b[i]);
        blst_fr_sub(&a[i], &a[i], &c[i]);
        blst_fr_mul(&a[i], &a[i], &weight);
    }
    if (!is_coset) interpolate(a, n, inverse_of(g), call, error);
    for (size_t j = 0; j < n; j++) blst_uint64_from_fr(scalars[j].words, &a[j]);

    proofbay_g1 l;
    msm_g1(NULL, NULL, points->h.data, scalars, points->h.len, call, &proof->c, error);
    select_values(&key->circuit, NULL, z, scalars);
    msm_g1(NULL, NULL, points->l.data, scalars, points->l.len, call, &l, error);
    add_g1(&proof->c, &l);
    select_values(&key->circuit, &key->circuit.in_a, z, scalars);
    msm_g1(NULL, NULL, points->a.data, scalars, points->a.len, call, &proof->a, error);
    add_g1(&proof->a, &points->alpha);
    select_values(&key->circuit, &key->circuit.in_b, z, scalars);
    msm_g2(NULL, points->b.data, scalars, points->b.len, call, &proof->b, error);
    blst_p2 total;
    blst_p2_from_affine(&total, (const blst_p2_affine *)&proof->b);
    blst_p2_add_or_double_affine(&total, &total, (const blst_p2_affine *)&points->beta);
    blst_p2_to_affine((blst_p2_affine *)&proof->b, &total);
}

static proofbay_status prove(void *device, void *loaded, const proofbay_witness *witnesses, size_t count,
                             const proofbay_call *call, proofbay_proof *proofs, proofbay_error *error) {
    const proofbay_key *key = loaded;
    size_t n = 1;
    while (n < key->circuit.rows) n *= 2;
    blst_fr *rows = malloc(3 * n * sizeof *rows);
    proofbay_integer *scalars = malloc((n + key->circuit.variables) * sizeof *scalars);
    if (!rows || !scalars) abort();
    for (size_t i = 0; i < count; i++) {
        prove_one(key, &witnesses[i], call, n, rows, scalars, &proofs[i], error);
        call->report(call->host, "whole_proof", 1);
    }
    free(rows);
    free(scalars);
    /* The kernels fail only when they are cancelled. */
    return call->is_cancelled(call->host) ? PROOFBAY_CANCELLED : PROOFBAY_OK;
}

static proofbay_status footprint(void *device, const proofbay_circuit *circuit, proofbay_footprint *footprint,
                                 proofbay_error *error) {
    footprint->host_bytes = (8 * (uint64_t)circuit->rows + circuit->variables) * sizeof(blst_fr);
    return PROOFBAY_OK;
}

static proofbay_status load_key(void *device, const proofbay_key *key, const proofbay_variable_set *in_l,
                                const proofbay_loading *loading, void **loaded, proofbay_error *error) {
    if (loading->is_cancelled(loading->host)) return PROOFBAY_CANCELLED;
    if (!(*loaded = malloc(sizeof *key))) return PROOFBAY_OUT_OF_MEMORY;
    memcpy(*loaded, key, sizeof *key);
    loading->progress(loading->host, 1, 1);
    return PROOFBAY_OK;
}

static void drop_key(void *device, void *loaded) { free(loaded); }

static proofbay_status load_coset_key(void *device, const proofbay_key *key, const proofbay_loading *loading, void **loaded,
                                      proofbay_error *error) {
    return load_key(device, key, NULL, loading, loaded, error);
}

static const void *extension(const char *name) {
    static const proofbay_coset_key_extension table = {sizeof table, load_coset_key};
    return strcmp(name, PROOFBAY_COSET_KEY) ? NULL : &table;
}
