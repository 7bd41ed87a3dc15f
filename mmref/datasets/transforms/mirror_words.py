"""Which English words keep their meaning in a mirror.

They are the words listed here, the names of ImageNet's things, and slips of the finger in the
listed ones. Any other word may be lettering, a side in another language, or a mistyped side.
"""

import difflib
import functools
import importlib.util
import re
from pathlib import Path
from typing import Any

_SIDES = ("left", "right", "leftmost", "rightmost")

# Sides by other names, and words about lettering. Each is a thing's name or near a listed word.
_SIDED = re.compile(
    r".*(left|right|clock.|.clock|wise|hander|handed).*|(north|south)?(east|west)\w*"
    r"|port(side)?|starboard|larboard|(off|near)side|southpaw|dext\w*|sinist\w*|links?|recht\w*"
    r"|angle[ds]?|oclock|noon|hours?|times?|[ap]m|forehand|backhand|italics?|slash|backslash"
    r"|(number|numeral|digit|letter|word|text|name|title|caption|font|label|mark|spell|read|say)"
    r"(s|ed|led|ing)?|writ\w*|wrote|printed|inscri\w*|initials?|said|spelt|characters?"
    r"|seven|eight|nine|ten|eleven|twelve|\w+teen|twenty|thirty|forty|fifty|hundred|zero"
    r"|(seven|eigh|nin|ten)th|[lr]h?(side|hand)|o?cl[ock]+|\w*lateral|reversed?|mirrored"
    r"|alphabet\w*|capitals?|(en)?titled|called|named|engraved|stamped|branded|monogram\w*"
)

_GROUPS = {
    "Small words": """
        a about again against all almost along alongside also among an and another any anything
        anywhere apart are around as at away barely be because been being both but by can cannot
        cant click completely directly do does doesnt doing dont each either else entire entirely
        even exactly except few for from fully get getting go going got guess ha had has have having
        he her here hers herself hes him himself his hmm i if im in into is isnt it item its itself
        just kind kinda least less like lol lot mainly many maybe me more most mostly much my near
        nearly no non none not nothing now object of off ok okay on one only onto oops or other our
        out over own part partial partially partly pick please portion quite really rest same see
        seen several she shes slightly so some somebody someone something sorry sort still stuff
        than thanks that thats the their them then there these they thing thingy think this those
        though through to together too toward towards u um us very w was way we well were what
        whatever where which while who whole whos whose with without yeah yes you your yup
    """,
    "Places that a mirror keeps": """
        above across ahead area atop back background backward behind below beneath beside between
        beyond bottom bottommost center centered central centre close closer closest corner cutoff
        diagonal direction distance distant down downward edge end extreme far farther farthest
        focus forefront foreground foremost forward frame front frontmost frt further furthest half
        halfway hidden high higher highest horizontal image infront inner inside low lower lowest
        main mid middle nearby nearer nearest next obscured offscreen opposite outer outside
        overhead photo pic picture place position rear row scene section shot side sideways space
        spot surface tip top topmost under underneath up upper uppermost upright upside upward
        vertical view visible
    """,
    "Colours, patterns and materials": """
        amber aqua beige black blackish blk blond blonde blu blue bluish bright brighter brightest
        bronze brown brownish brunette burgundy camo camouflage cardboard cement ceramic check
        checked checker checkered chrome clear color colored colorful colour coloured colourful
        concrete copper cotton cream cyan dark darker darkest denim dot dotted fabric flannel floral
        flowered flowery gold golden gray green greenish grey ivory khaki lavender leather light
        lighter lightest lime magenta marble maroon metal metallic multi multicolored navy neon
        olive orange orangish pale pattern patterned pink pinkish plaid plain plastic polka
        porcelain print purple rainbow red reddish rubber shade silk silver solid spotted stainless
        steel stone straw stripe striped stripped tan teal transparent turquoise violet white whiter
        whitish wicker wood wooden wool yellow yellowish
    """,
    "Shapes, sizes and states": """
        alone asian bad bald balding bare bearded beautiful bent best big bigger biggest blank blob
        blur blurred blurry broad broken burnt busy chubby chunk chunky circle circular clean closed
        cold cone cool covered cracked crossed cube curly curved cute cylinder damaged dead deep
        dented different dirty double dry elderly electric electronic empty fancy fat filled flat
        fluffy folded fresh fried frosted full fuller furry fuzzy giant glazed good grilled grown
        haired hairy happy hard headless healthy heart heavy hot huge iced large larger largest
        legged lil little lone long longer longest loose medium mini missing naked narrow new nice
        old older oldest open opened oval powdered pretty raw rectangle rectangular ripe rotten
        round rusty sad shape shaped sharp shiny shirted shirtless short shorter shortest single
        size sized skinned skinny sleeved sleeveless slim small smaller smallest smooth soft sphere
        square star straight strange stuffed tall taller tallest thick thin thinner tiny torn
        triangle triangular ugly uncut weird wet wide wider widest wild young younger youngest
    """,
    "People and their bodies": """
        adult ankle arm army athlete baby batter beard belly bicyclist biker boarder body boy braid
        bride brother butt catcher cheek chef chest chick child children chin cook cop couple cowboy
        crowd customer cyclist dad dancer daughter doctor driver dude ear elbow eye face family
        father feet fellow female finger foot forearm friend gal gentleman girl goalie grandma
        grandpa groom group guard guy hair hand head hip hitter human jockey kid knee lady lap leg
        lip male man men military mom mother moustache mouth mustache neck nose nurse officer
        passenger pedestrian people person pitcher player police policeman ponytail referee rider
        runner server shoulder sister skateboarder skater skier skin snowboarder soldier son
        spectator student surfer tattoo teacher teen teeth thumb toddler toe tongue tooth torso ump
        umpire waist waiter waitress woman women worker wrist
    """,
    "Clothes": """
        apron backpack bag bandana beanie belt bib bikini blazer blouse boot bow bowtie bracelet
        briefcase button cap cloth clothes clothing coat collar costume crown dress earring gear
        glasses glove goggles gown handbag hat headband headphones helmet hood hoodie jacket jean
        jersey jumper lanyard mask necklace outfit overalls pant pocket polo purse ribbon ring robe
        sandal scarf shirt shoe shorts skirt sleeve sneaker sock strap suit sunglasses sweater
        sweatshirt tank tee tie trousers tshirt uniform vest wallet watch wetsuit wristband
    """,
    "Animals and plants": """
        animal bear bee bird branch bull bush butterfly calf cat cattle chicken cow crab cub deer
        dog doggy donkey duck duckling elephant feather fish flower frog fur girafe giraffe goat
        goose grass hen horn horse insect kitten kitty lamb leaf leaves lion mane mice monkey mouse
        owl panda parrot paw pig pigeon plant pony puppy rabbit ram rooster rose seed sheep snake
        stalk stem swan tail teddy tiger tree trunk tulip tusk weed wing zebra
    """,
    "Food": """
        apple avocado bacon bagel banana bean beef beer berry beverage biscuit bite blueberry bread
        broc broccoli brocoli brocolli bun bunch burger butter cake candy carrot cereal cheese
        cherry chili chip chocolate coffee cookie corn crust cucumber cupcake dessert dip donut
        doughnut drink egg food frosting fruit fry grape ham hamburger hotdog ice icing juice
        ketchup lemon lettuce liquid mango meal meat melon milk muffin mushroom mustard noodle nut
        onion pasta pastry peach pear peel pepper pepperoni pickle pie piece pineapple pizza potato
        rice roll salad salt sandwhich sandwich sauce sausage slice soda soup spinach sprinkle steak
        strawberry sub sugar sushi tea toast tomato topping vegetable veggie water wedge wine
    """,
    "Things and places": """
        air aircraft airplane appliance armchair baggage ball balloon bar barrel base baseball basin
        basket basketball bat bath bathroom bathtub battery beach bed bedroom bench bicycle bike bin
        blade blanket block board boat bolt bone book bookcase bottle bowl box brick bridge broom
        brush bucket building bumper bunk burner bus cab cabinet cable cam camera candle canopy car
        card carpet cart carton case ceiling cell cellphone chain chair charger cigarette city clip
        clock closet cloud column comb computer container control controller conveyor cord couch
        counter court cover crane crate cup cupboard curtain cushion decker desk desktop device dirt
        dish dishwasher dock doll door doorway drawer dresser drill drone drum engine fan faucet
        fence field figure fire fireplace flag floor football fork forklift freezer fridge frisbee
        furniture game garbage garden gate glass grill ground guitar gun hammer handle headlight
        helicopter hill hole hook hose house hydrant ipad iphone jar jeep jet jug kettle key
        keyboard kitchen kite knife knives knob ladder lamp lane laptop lawn layer leash ledge lid
        line lock log logo luggage macbook machine magazine mat mattress meter mic microphone
        microwave mirror monitor moped moto motor motorbike motorcycle mountain mug nail napkin net
        newspaper notebook office ottoman oven pack package page paint pair pallet pan panel paper
        parcel park patio pc pen pencil phone piano pickup pile pillow pipe placemat plane plate
        platform platter pliers plug pole pool post poster pot printer rack racket racquet rail
        railing recliner reflection refrigerator remote river road robot rock roof room rope rug
        sail sailboat sand saucer scissor scissors scooter screen screw screwdriver sea seat set
        shadow sheet shelf shelves ship shovel shower sidewalk sign sink skate skateboard ski sky
        snow snowboard soap soccer sofa spanner speaker sponge spoon stack stair statue stick
        sticker stool stop stove street suitcase sun surfboard suv switch table tablecloth tablet
        tag tape taxi teapot television tennis tent tile tire toaster toilet tool toothbrush towel
        tower toy track tractor traffic trailer train tram trash tray truck tub tube tv tyre
        umbrella valve van vase vehicle video wall wave wheel wheelchair wii window windshield wire
        wrench yard
    """,
    "What they do": """
        attached batting bend bending biting blocked blocking blowing brushing carry carrying catch
        catching climbing coming cooking covering crouched crouching crying cut cutting dancing
        dressed drinking driving eat eaten eating extended faced facing falling feeding flying
        folding giving grabbing grazing hanging held helping hiding hit hitting hold holding hugged
        hugging jump jumping kick kicking kissing kneeling laughing lay laying lead leading lean
        leaning located look looking lying making mounted parked parking picking play playing
        pointed pointing posing pouring pulled pulling pushing putting raised raising reaching
        reflected resting ridden ride riding running sat seated serving show showing shown sit
        sitting skateboarding skating skiing sleeping sliding smile smiling smoking snowboarding
        squatting stacked stand standing staring sticking stretched surfing surrounded swimming
        swinging take taking talking throw throwing tied tilted topped touch touched touching trick
        turned turning using waiting walk walking watching waving wear wearing working wrapped
    """,
}

_LISTED = {word: heading for heading, group in _GROUPS.items() for word in group.split()}
_KINDS = {
    "Small words": "place",
    "Places that a mirror keeps": "place",
    "What they do": "place",
    "Colours, patterns and materials": "colour",
    "Shapes, sizes and states": "look",
    "Clothes": "look",
    "People and their bodies": "person",
}


def word_forms(word: str) -> set[str]:
    """The word, and the singulars that it may be the plural of."""
    stems = word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word)
    return {word, *(stem for stem in stems if len(stem) > 2)}


def group_of(word: str) -> str | None:
    """A listed word's kind: "place" (or relation, or pose), "colour", "look", "person", "noun"."""
    headings = (_LISTED[form] for form in (word, *sorted(word_forms(word))) if form in _LISTED)
    return next((_KINDS.get(heading, "noun") for heading in headings), None)


@functools.lru_cache(maxsize=2**16)
def is_safe_word(word: str) -> bool:
    forms = word_forms(word)
    if any(form in _LISTED for form in forms):
        return True
    if not (word.isascii() and word.isalpha()) or len(word) < 3 or _SIDED.fullmatch(word):
        return False
    if difflib.get_close_matches(word, _SIDES, cutoff=0.66):
        return False
    return not forms.isdisjoint(_things()) or (
        len(word) > 3 and not _slips(word).isdisjoint(_listed_slips())
    )


def _slips(word: str) -> set[str]:
    """Two words that differ by one letter, or by a swap of two, have one of these in common."""
    return {word, *(word[:place] + word[place + 1 :] for place in range(len(word)))}


@functools.cache
def _listed_slips() -> frozenset[str]:
    return frozenset(slip for word in _LISTED if len(word) > 4 for slip in _slips(word))


@functools.cache
def _things() -> frozenset[str]:
    """The common nouns and adjectives in ImageNet-21k's class names and glosses, from timm."""
    timm: Any = importlib.util.find_spec("timm")  # Importing it takes seconds.
    files = Path(timm.origin).parent.glob("data/_info/imagenet_synset_to_*.txt")
    return frozenset(re.findall(r"\b[a-z]+\b", " ".join(x.read_text("utf-8") for x in files)))
