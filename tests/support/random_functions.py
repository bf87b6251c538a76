"""Writes a C program of random functions with branches, loops, switches, calls, gathers and comparisons."""

import random

_PROLOGUE = """
#include <math.h>
#include <stdio.h>
#include <string.h>
#define N 64
#define NOINLINE __attribute__((noinline))
static double table[N];
static __thread double per_thread = 1;
static int order[N];
static long rare_calls;
NOINLINE __attribute__((cold)) static void rare(void) { rare_calls++; }
NOINLINE double half(double x) { return x * 0.5; }
double (*volatile pointer)(double) = half;
"""


class _CodeGenerator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.labels = 0

    def generate_expression(self, depth=2):
        choose = self.random.choice
        if depth == 0:
            return choose(["x", "y", "z", "a[k & 63]", "b[k & 63]", "table[k & 31]", "1.25", "per_thread", "(k & 7)"])
        left, right = self.generate_expression(depth - 1), self.generate_expression(depth - 1)
        return choose(
            [f"({left} {operator} {right})" for operator in "+-*"]
            + [f"({left} / (2 + fabs((double){right})))", f"({left} < {right} ? x : y)", f"sqrt(fabs(1.0 * {left}))"]
        )

    def generate_statement(self, depth, callees):
        choose, draw_integer = self.random.choice, self.random.randrange
        target = choose("xyz")
        simple = [
            f"{target} = {self.generate_expression()}; {target} /= 1 + fabs({target});",
            f"{target} += {target};",
            "k = k * 1103515245 + 12345; k ^= k >> 13;",
            f"{target} = {choose(['sin', 'half', 'pointer'])}({target}) {choose('+*')} 0.5;",
            f"{target} = half({target}); {target} *= {target}; {target} = sin({target});",
            f"a[k & 63] = sin({self.generate_expression(1)});",
            f"if (k % 17 == 0) {{ rare(); {target} -= 0.5; }}",
            f"k += (x == y) + (x != z) + (k > 77777u * {draw_integer(9999)});",
            "{ unsigned __int128 wide = (unsigned __int128)k << 60; wide += -1ul; k += wide >> 64; }",
            "for (int i = 0; i < n; i++) a[i] = 0.5 * a[i] + 0.25 * b[i];",
            "for (int i = 0; i < n; i++) b[i] = 0.5f * b[i] + (float)table[order[i]];",
            "for (int i = 0; i < n; i++) if (b[i] > 1) a[i] = a[i] * 0.5 + 0.1;",
            "{ double local[N]; memset(local, 0, sizeof local); local[k & 63] = x; y = local[n & 63] + 0.5; }",
            f"if (k % 29 == 0) return {choose(['x + y', 'pointer(x)', 'sin(y)'])};",
            *([f"{target} = sin({choose(callees)}(a, b, n / 2, k));"] if callees else []),
        ]
        if depth == 0 or draw_integer(3) == 0:
            return choose(simple)

        def generate_body():
            return " ".join(self.generate_statement(depth - 1, callees) for _ in range(draw_integer(1, 3)))

        kind = draw_integer(4)
        if kind == 0:
            left, right = self.generate_expression(0), self.generate_expression(0)
            return f"if ({left} > {right}) {{ {generate_body()} }} else {{ {generate_body()} }}"
        if kind == 1:
            return f"for (int j = k & 3; j >= 0; j--) {{ {generate_body()} }}"
        if kind == 2:
            cases = (
                f"case {case}: {self.generate_statement(0, callees)} {choose(['break;', 'break;', ''])}"
                for case in range(7)
            )
            return f"switch (k++ & 7) {{ {' '.join(cases)} }}"
        self.labels += 1
        first_label, second_label = f"one{self.labels}", f"two{self.labels}"
        jump = f"static void *to[] = {{&&{first_label}, &&{second_label}}}; goto *to[k & 1];"
        return f"{{ {jump} {first_label}: {self.generate_statement(0, callees)} {second_label}: k++; }}"


def generate_random_program(seed, function_count):
    """The functions are named f0, f1 and so on. The program prints every bit of their results."""
    generator, names = _CodeGenerator(seed), [f"f{index}" for index in range(function_count)]
    parts = [_PROLOGUE]
    for index, name in enumerate(names):
        body = "\n  ".join(generator.generate_statement(2, names[: min(index, 3)]) for _ in range(1 + index % 4))
        parts.append(
            f"NOINLINE double {name}(double *restrict a, float *restrict b, int n, unsigned k) {{\n"
            f"  double x = a[1], y = b[2], z = 0.75;\n  {body}\n  return x + y * z;\n}}"
        )
    parts.append(f"""
double (*volatile functions[])(double *, float *, int, unsigned) = {{{", ".join(names)}}};
int main(void) {{
  for (int f = 0; f < {function_count}; f++) {{
    double a[N], sum = 0; float b[N];
    for (int i = 0; i < N; i++) a[i] = table[i] = sin(i + f), b[i] = i / 32.0f, order[i] = i * 7 % N;
    for (unsigned k = 0; k < 60; k++) sum += atan(functions[f](a, b, k, k * 2654435761u));
    for (int i = 0; i < N; i++) sum += a[i] + b[i];
    printf("%a %ld\\n", sum, rare_calls);
  }}
}}""")
    return "\n".join(parts)
