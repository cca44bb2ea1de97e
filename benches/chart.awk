# Draws the ratios in the table that benches/peers prints:
#
#     awk -f benches/chart.awk docs/performance.md > docs/performance.svg

BEGIN { FS = " *\\| *"; LEFT = 220; UNIT = 400; PITCH = 20; TOP = 56; LONGEST = 1.5 }

$2 == "workload" && $4 == "ratio" { in_table = 1; next }
!/^\|/ { in_table = 0 }

in_table && $4 ~ /^[0-9]/ {
    rows++
    name = $2
    sub(/ \(.*/, "", name)
    label[rows] = name ", " $3 ($3 == 1 ? " carrier" : " carriers")
    ratio[rows] = $4
}

END {
    if (!rows) { print "chart.awk: there is no table of results in the input" > "/dev/stderr"; exit 1 }
    width = LEFT + UNIT * LONGEST + 60
    height = TOP + rows * PITCH + 10
    printf "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d'", width, height
    print " font-family='sans-serif' font-size='13'>"
    print "<rect width='100%' height='100%' fill='white'/>"
    print "<text x='10' y='22' font-weight='bold'>The default thread over the best peer; shorter is better, and bars stop at " LONGEST "</text>"
    printf "<path d='M%d %dV%d' stroke='#999'/>\n", LEFT + UNIT, TOP - 10, height - 6
    printf "<text x='%d' y='%d' text-anchor='middle'>best peer</text>\n", LEFT + UNIT, TOP - 16
    for (row = 1; row <= rows; row++) {
        y = TOP + (row - 1) * PITCH
        bar = UNIT * (ratio[row] + 0 < LONGEST ? ratio[row] : LONGEST)
        colour = ratio[row] + 0 > 1 ? "#c8553d" : "#2a7f9e"
        printf "<text x='%d' y='%d' text-anchor='end'>%s</text>\n", LEFT - 8, y + 12, label[row]
        printf "<rect x='%d' y='%d' width='%d' height='15' fill='%s'/>\n", LEFT, y, bar, colour
        printf "<text x='%d' y='%d'>%s</text>\n", LEFT + bar + 5, y + 12, ratio[row]
    }
    print "</svg>"
}
