# Draws the ratios in the first table that benches/peers prints:
#
#     awk -f benches/chart.awk docs/performance.md > docs/performance.svg

BEGIN {
    FS = " *\\| *"; LEFT = 240; UNIT = 340; BAR = 11; GAP = 9; TOP = 80; LONGEST = 1.5
    FORMS = split("#1f5f8b #6fb98f #e0a030", colour, " ")
}

$2 == "ratio" && $3 == "carriers" { in_table = split($0, heading); next }
!/^\|/ { in_table = 0 }

in_table && $3 ~ /^[0-9]/ {
    name = $2
    sub(/ \(.*/, "", name)
    label[++rows] = name ", " $3 ($3 == 1 ? " carrier" : " carriers")
    for (form = 1; form <= FORMS; form++) bars += ((ratio[rows, form] = $(3 + form)) != "")
}

END {
    if (!rows) { print "chart.awk: there is no table of results in the input" > "/dev/stderr"; exit 1 }
    height = TOP + bars * BAR + rows * GAP
    printf "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d'", LEFT + UNIT * LONGEST + 50, height
    print " font-family='sans-serif' font-size='13'>"
    print "<rect width='100%' height='100%' fill='white'/>"
    print "<text x='10' y='22' font-weight='bold'>parkway over the best peer; shorter is better, and bars stop at " LONGEST "</text>"
    for (form = 1; form <= FORMS; form++) {
        printf "<rect x='%d' y='36' width='12' height='12' fill='%s'/>\n", form * 100 - 90, colour[form]
        printf "<text x='%d' y='47'>%s</text>\n", form * 100 - 73, heading[3 + form]
    }
    printf "<path d='M%d %dV%d' stroke='#999'/>\n", LEFT + UNIT, TOP - 10, height - 4
    printf "<text x='%d' y='%d' text-anchor='middle'>best peer</text>\n", LEFT + UNIT, TOP - 16
    y = TOP
    for (row = 1; row <= rows; row++) {
        printf "<text x='%d' y='%d' text-anchor='end'>%s</text>\n", LEFT - 8, y + 10, label[row]
        for (form = 1; form <= FORMS; form++) {
            if ((value = ratio[row, form]) == "") continue
            bar = UNIT * (value + 0 < LONGEST ? value : LONGEST)
            printf "<rect x='%d' y='%d' width='%d' height='%d' fill='%s'/>\n", LEFT, y, bar, BAR - 1, colour[form]
            printf "<text x='%d' y='%d' font-size='10'>%s</text>\n", LEFT + bar + 4, y + 9, value
            y += BAR
        }
        y += GAP
    }
    print "</svg>"
}
