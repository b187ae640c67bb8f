pragma circom 2.2.0;

bus Point() { signal x; signal y[2]; }

// Never returns for 1.
function spin(n) {
    var turns = 0;
    while (n == 1) { turns++; }
    return turns;
}

// Takes 400 kB of memory for each level.
function descend(levels) {
    var ballast[10000];
    if (levels == 0) { return 0; }
    return descend(levels - 1) + ballast[0];
}

template NotThirteen() {
    signal input value;
    log("the value is", value);
    assert(value != 1313131313);
}

template Features() {
    signal input secret;
    signal input matrixOfValues[2][3];
    input Point() points[2];
    signal input loop;
    signal input depth;
    signal input divisor;
    signal output products[6];
    signal output sum;

    NotThirteen()(secret);
    for (var i = 0; i < 6; i++) { products[i] <== secret * matrixOfValues[i \ 3][i % 3]; }
    signal hint <-- spin(loop) + descend(depth) + 100 \ divisor;
    sum <== hint * points[0].x + points[0].y[1] + 2 * points[1].x + 3 * points[1].y[0];
}

component main { public [matrixOfValues] } = Features();
