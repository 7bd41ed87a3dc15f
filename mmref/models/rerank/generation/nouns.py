"""The nouns and adjectives that generated expressions are made of."""


def _listed(text: str) -> tuple[str, ...]:
    return tuple(" ".join(entry.split()) for entry in text.split(","))


PEOPLE = _listed("""
    person, man, woman, boy, girl, child, kid, baby, toddler, teenager, adult, guy, lady, gentleman,
    male, female, worker, player, athlete, runner, cyclist, rider, driver, skier, surfer, skater,
    swimmer, dancer, singer, musician, chef, waiter, vendor, customer, tourist, pedestrian, student,
    teacher, doctor, nurse, soldier, police officer, firefighter, farmer, spectator, referee,
    catcher, batter, bride, mother, father, passenger, photographer, businessman, hiker, performer
""")
CLOTHES = _listed("""
    shirt, t shirt, blouse, top, tank top, sweater, sweatshirt, hoodie, cardigan, vest, jacket,
    coat, raincoat, blazer, suit, uniform, jersey, dress, gown, skirt, robe, apron, costume, outfit,
    wetsuit, swimsuit, bikini, pants, trousers, jeans, shorts, leggings, pajamas, clothes, sock,
    shoe, sneaker, boot, sandal, slipper, hat, cap, baseball cap, beanie, cowboy hat, hard hat,
    helmet, hood, headband, headscarf, bandana, crown, veil, scarf, tie, bow tie, belt, glove,
    mitten, glasses, sunglasses, goggles, mask, necklace, bracelet, earring, ring, watch, wristband,
    badge, lanyard, headphones, backpack, purse, life jacket, knee pad, bib, sleeve, collar, pocket
""")
BODY_PARTS = _listed("""
    head, face, hair, ponytail, beard, mustache, eye, eyebrow, nose, mouth, lips, teeth, tongue,
    ear, chin, neck, shoulder, chest, back, arm, elbow, wrist, hand, finger, thumb, leg, knee, foot
""")
PARTS = _listed("""
    tail, paw, hoof, horn, tusk, trunk, mane, wing, beak, snout, wheel, tire, headlight, windshield,
    bumper, license plate, side mirror, steering wheel, handlebar, pedal, seat, saddle, engine,
    propeller, sail, mast, handle, lid, knob, button, switch, screen, label, logo, sticker, strap,
    zipper, blade, spout, rim, armrest, drawer, lampshade, crust, stem, leaf, petal, branch, roof,
    chimney, door, window, doorknob, number, text, letter, arrow, stripe, hinge, cable, plug, leash
""")
THINGS = _listed("""
    dog, puppy, cat, kitten, horse, pony, donkey, cow, calf, bull, sheep, lamb, goat, pig, rabbit,
    squirrel, deer, fox, wolf, lion, tiger, bear, monkey, elephant, giraffe, zebra, camel, antelope,
    animal, bird, duck, goose, swan, chicken, pigeon, seagull, parrot, owl, eagle, penguin, ostrich,
    fish, dolphin, turtle, frog, snake, lizard, crab, butterfly, bee, spider, snail, car, taxi, van,
    truck, pickup truck, jeep, bus, tram, train, tractor, trailer, forklift, excavator, crane,
    ambulance, fire engine, vehicle, motorcycle, scooter, bicycle, bike, wagon, cart, carriage,
    stroller, wheelchair, wheelbarrow, boat, canoe, kayak, ship, raft, airplane, helicopter, drone,
    rocket, space shuttle, robot, sled, table, desk, counter, chair, stool, bench, sofa, armchair,
    ottoman, bed, crib, nightstand, dresser, wardrobe, cabinet, cupboard, shelf, bookcase, lamp,
    chandelier, light, light bulb, lantern, candle, fan, radiator, fireplace, mirror, picture,
    painting, poster, photo, frame, map, calendar, clock, curtain, blinds, rug, mat, pillow,
    cushion, blanket, sheet, towel, tablecloth, napkin, tissue, basket, box, crate, barrel, bucket,
    bin, trash can, bag, plastic bag, handbag, suitcase, briefcase, wallet, key, coin, umbrella,
    cane, broom, mop, vacuum cleaner, iron, hanger, ladder, vase, flower pot, plant, flower, rose,
    tulip, sunflower, bouquet, cactus, tree, palm tree, bush, log, stick, rock, stone, shell, sink,
    faucet, bathtub, shower, toilet, toilet paper, soap, sponge, toothbrush, toothpaste, comb,
    hairbrush, razor, stove, oven, microwave, fridge, dishwasher, washing machine, toaster, kettle,
    teapot, coffee maker, blender, mixer, grill, pot, pan, wok, tray, plate, dish, saucer, bowl,
    cup, mug, glass, wine glass, pitcher, jug, jar, can, bottle, water bottle, thermos, carton,
    container, straw, spoon, teaspoon, fork, knife, chopsticks, spatula, ladle, whisk, tongs,
    grater, strainer, colander, corkscrew, peeler, cutting board, rolling pin, salt shaker, coaster,
    menu, bread, toast, bun, bagel, croissant, muffin, cookie, cake, cupcake, pie, donut, pancake,
    waffle, sandwich, burger, hot dog, pizza, taco, sausage, steak, egg, fries, pickle, olive,
    tomato, potato, onion, carrot, cucumber, pepper, mushroom, pumpkin, cabbage, apple, pear,
    orange, lemon, lime, banana, peach, cherry, strawberry, grapes, pineapple, watermelon, avocado,
    drink, computer, laptop, monitor, keyboard, mouse, printer, tablet, phone, telephone, charger,
    television, remote control, game controller, speaker, radio, microphone, camera, lens, tripod,
    projector, battery, outlet, circuit board, calculator, book, notebook, magazine, newspaper,
    envelope, folder, card, pen, pencil, marker, crayon, eraser, ruler, stapler, scissors, tape,
    whiteboard, blackboard, globe, hammer, screwdriver, wrench, pliers, drill, saw, axe, shovel,
    rake, paintbrush, screw, bolt, nail, rope, chain, hose, pipe, wire, hook, lock, flashlight,
    toolbox, pallet, machine, fire extinguisher, syringe, guitar, violin, cello, piano, drum,
    trumpet, saxophone, flute, accordion, instrument, ball, football, soccer ball, basketball,
    tennis ball, baseball, bat, racket, golf club, hockey stick, paddle, net, goal, hoop, frisbee,
    skateboard, surfboard, snowboard, ski, ski pole, fishing rod, dumbbell, trophy, medal, kite,
    balloon, toy, doll, teddy bear, stuffed animal, block, dice, gift, ribbon, swing, slide, tent,
    flag, banner, sign, street sign, billboard, traffic light, traffic cone, street lamp, pole,
    post, hydrant, mailbox, barrier, fence, gate, railing, stairs, step, ramp, pillar, arch,
    balcony, awning, building, house, hut, barn, church, tower, skyscraper, castle, lighthouse,
    bridge, tunnel, shop, stall, statue, fountain, antenna, cloud, sun, moon, shadow, cigarette
""")
# These have no plural, and no clear instances.
STUFF = _listed("""
    sky, ground, floor, ceiling, wall, brick wall, carpet, grass, lawn, field, park, garden, forest,
    trees, foliage, hedge, hill, mountain, cliff, dirt, mud, sand, gravel, snow, ice, beach, shore,
    water, sea, ocean, wave, lake, river, pond, pool, puddle, waterfall, road, street, sidewalk,
    pavement, path, trail, crosswalk, curb, parking lot, railroad tracks, platform, runway, dock,
    stage, court, stadium, bleachers, playground, market, city, background, crowd, audience, team,
    group of people, family, couple, food, meal, fruit, vegetables, meat, rice, pasta, noodles,
    salad, lettuce, broccoli, corn, cheese, butter, sauce, ketchup, soup, cream, frosting,
    ice cream, chocolate, candy, coffee, tea, milk, juice, wine, beer, paper, cloth, wood, hay, fur,
    smoke, fire, graffiti, luggage, equipment, furniture, scaffolding, trash, reflection
""")
NOUNS = (*PEOPLE, *CLOTHES, *BODY_PARTS, *PARTS, *THINGS, *STUFF)

_OF_PEOPLE = _listed("""
    young, old, older, elderly, little, small, tall, blond, dark haired, bald, bearded, shirtless,
    happy, laughing, standing, seated, sitting, walking, running, sleeping, one
""")
_OF_CLOTHES = _listed("""
    striped, plaid, checkered, floral, patterned, colorful, bright, dark, long, short, leather,
    denim, wool, winter, long sleeved, sleeveless, heavy, formal, protective, his, her
""")
_OF_BODIES = _listed("his, her, their, long, short, bare, open, raised, curly, human")
_OF_THINGS = _listed("""
    large, big, huge, small, little, tiny, tall, long, round, square, old, new, modern, wooden,
    metal, plastic, glass, stone, concrete, paper, ceramic, shiny, dirty, wet, empty, open, closed,
    broken, colorful, bright, dark, spotted, electric, outdoor, busy, his, her, some
""")
ADJECTIVES = {
    **dict.fromkeys((*PARTS, *THINGS, *STUFF), _OF_THINGS),
    **dict.fromkeys(PEOPLE, _OF_PEOPLE),
    **dict.fromkeys(CLOTHES, _OF_CLOTHES),
    **dict.fromkeys(BODY_PARTS, _OF_BODIES),
}

_IRREGULAR = {
    **{"person": "people", "child": "children", "foot": "feet", "mouse": "mice", "goose": "geese"},
    **{"knife": "knives", "leaf": "leaves", "shelf": "shelves", "scarf": "scarves", "bus": "buses"},
    **{noun: noun for noun in ("sheep", "fish", "deer", "teeth", "broccoli")},
}


def plural(noun: str) -> str:
    if noun in _IRREGULAR:
        return _IRREGULAR[noun]
    if noun.endswith("man"):
        return noun[:-2] + "en"
    if noun.endswith(("ss", "x", "ch", "sh", "ato")):
        return noun + "es"
    if noun.endswith("y") and not noun.endswith(("ay", "ey", "oy", "uy")):
        return noun[:-1] + "ies"
    return noun if noun.endswith("s") else noun + "s"
